package respite

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// An attempt is one trip through the base transport.
type attempt struct {
	number int
	body   attemptBody
	traced bool

	Outcome
	reach   reach
	verdict Verdict
	nested  bool // a Transport further down has dealt with it

	// What recording it showed.
	overBudget *upstream
	blockedFor time.Duration // by a hold or an open circuit
	change     EventKind     // to the circuit
}

var errAttemptTimeout = fmt.Errorf("no response within the attempt timeout: %w", context.DeadlineExceeded)

// send fills in the outcome. Only a traced attempt copies the request, so only it
// can have its own context, timeout or body.
func (a *attempt) send(ctx context.Context, t *Transport, timeout time.Duration) {
	var timer *time.Timer
	var cancel context.CancelCauseFunc
	if timeout > 0 {
		ctx, timer, cancel = withAttemptTimeout(ctx, timeout)
		defer func() {
			if timer.Stop(); a.Response == nil {
				cancel(nil)
			}
		}()
	}
	req := a.Request
	var traced *tracedRequest
	if a.traced {
		traced = trace(ctx, req)
		req = &traced.Request
		a.body.attach(req)
	}

	resp, err := t.base.RoundTrip(req)
	if traced != nil {
		a.reach = traced.end(err == nil)
	}
	if err == nil && resp == nil {
		err = fmt.Errorf("base transport %T returned neither a response nor an error", t.base)
	}
	if timer != nil && !timer.Stop() {
		err = errAttemptTimeout
	}
	if err != nil {
		if resp != nil && resp.Body != nil {
			_ = resp.Body.Close()
		}
		a.Err, a.fault = err, a.blame(err, t.onWire.Load())
		return
	}
	if resp.ProtoMajor == 2 && !t.onWire.Load() {
		t.onWire.Store(true)
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	if resp.Request == req && req != a.Request {
		resp.Request = a.Request
	}
	if a.Response = resp; cancel != nil {
		afterBody(resp, func() { cancel(nil) })
	}
}

// withAttemptTimeout differs from a deadline in that stopping the timer leaves
// the body readable.
func withAttemptTimeout(parent context.Context, d time.Duration) (context.Context, *time.Timer, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	return ctx, time.AfterFunc(d, func() { cancel(errAttemptTimeout) }), cancel
}

// blame finds the kind of an error.
func (a *attempt) blame(err error, onWire bool) fault {
	if end := interrupted(a.Request); end != nil {
		if end.reason == ReasonDeadline {
			return faultDeadline
		}
		return faultCanceled
	}
	if a.body.failed() {
		return faultBody
	}
	f, typed := classify(err, a.reach)
	if f == faultUnsent && a.reach == reachConnected && resentByNetHTTP(a.Request) {
		return faultBroken // it was sent, and the dial that failed was for a second try
	}
	if typed || errors.Is(err, context.Canceled) {
		return f
	}
	// net/http has private errors for some lost connections.
	if a.reach == reachConnected && lengthIsRight(a.Request) || !a.traced && onWire && wellFormed(a.Request) {
		return faultBroken
	}
	return faultPermanent
}

func (a *attempt) status() int {
	if a.Response == nil {
		return 0
	}
	return a.Response.StatusCode
}

func (a *attempt) dropResponse() {
	if a.Response != nil {
		_ = a.Response.Body.Close()
		a.Response = nil
	}
}

// lengthIsRight checks a body that is in memory, and so was not watched.
func lengthIsRight(req *http.Request) bool {
	if _, inMemory := req.Body.(io.WriterTo); !inMemory || req.GetBody == nil || req.ContentLength <= 0 {
		return true
	}
	body, err := req.GetBody()
	if err != nil {
		return false
	}
	defer body.Close()
	n, _ := io.Copy(io.Discard, body)
	return n == req.ContentLength
}
