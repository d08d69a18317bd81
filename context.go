package respite

import (
	"context"
	"errors"
	"net/http"
	"slices"
)

type noteKey struct{}

// A note is all that a context tells a transport, under one key for one look-up.
type note struct {
	options []Option
	release *Release
}

func noteOf(ctx context.Context) *note {
	s, _ := ctx.Value(noteKey{}).(*note)
	return s
}

func withNote(ctx context.Context, change func(*note)) context.Context {
	var s note
	if outer := noteOf(ctx); outer != nil {
		s = *outer
	}
	change(&s)
	return context.WithValue(ctx, noteKey{}, &s)
}

// Override applies options to the calls made with the returned context. It takes
// those for bounds, delays, bodies and policy. Any other, or a bad one, fails
// the call with an error that names it.
func Override(ctx context.Context, opts ...Option) context.Context {
	return withNote(ctx, func(s *note) { s.options = slices.Concat(s.options, opts) })
}

// Idempotent declares every request made with the returned context harmless to send twice.
func Idempotent(ctx context.Context) context.Context {
	return Override(ctx, WithIdempotent(func(*http.Request) bool { return true }))
}

// Bind is for an SDK that passes no context. Requests through the returned
// transport take their [NoWait], [Override] and cancellation from the context
// that current returns at that moment. They share all state with t.
func (t *Transport) Bind(current func() context.Context) http.RoundTripper {
	return boundTransport{t, current}
}

type boundTransport struct {
	*Transport
	current func() context.Context
}

func (b boundTransport) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	job := b.current()
	if job == nil {
		return b.Transport.RoundTrip(req)
	}
	// The request's own context carries the SDK's timeout, so both must count.
	ctx, cancel := context.WithCancelCause(job)
	unwatch := context.AfterFunc(req.Context(), func() {
		if errors.Is(req.Context().Err(), context.Canceled) { // a deadline is copied below
			cancel(context.Cause(req.Context()))
		}
	})
	endDeadline := func() {}
	if deadline, ok := req.Context().Deadline(); ok {
		ctx, endDeadline = context.WithDeadline(ctx, deadline)
	}
	done := func() {
		unwatch()
		endDeadline()
		cancel(nil)
	}
	defer func() {
		if resp == nil {
			done()
		} else {
			afterBody(resp, done)
		}
	}()
	return b.Transport.RoundTrip(req.WithContext(ctx))
}
