package httperr

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
)

// A Trace learns how far a request got. Nothing else can tell a reset in the
// TLS handshake from one after the request was written.
type Trace struct {
	// Request is the copy to send. It shares the Trace's allocation.
	Request http.Request

	hooks httptrace.ClientTrace
	asked atomic.Bool  // net/http looked for a connection
	conns atomic.Int32 // how many connections it got
	guard *guard       // nil unless the request is a write
}

// Start traces a copy of req that has the context ctx. For a request that must
// not reach the server twice, abort is a function that ends ctx. Otherwise it is nil.
func Start(ctx context.Context, req *http.Request, abort context.CancelCauseFunc) *Trace {
	t := new(Trace)
	t.hooks.GetConn = func(string) { t.asked.Store(true) }
	t.hooks.GotConn = func(info httptrace.GotConnInfo) {
		t.conns.Add(1)
		if t.guard != nil {
			t.guard.gotConn(info.Conn)
		}
	}
	if abort != nil {
		t.guard = newGuard(&t.hooks, req, abort)
	}
	t.Request = *req.WithContext(httptrace.WithClientTrace(ctx, &t.hooks))
	return t
}

// maxResends is how often a refused write goes again at once, as net/http would
// have sent it. More refusals than that are trouble, and deserve a backoff.
const maxResends = 2

// Send passes the request to base.
//
// After an HTTP/2 PROTOCOL_ERROR, net/http resends any request that has GetBody,
// although the server may have acted. So a write goes without GetBody, and Send
// resends it only if the server refused it.
func (t *Trace) Send(base http.RoundTripper) (*http.Response, error) {
	req, getBody := &t.Request, t.Request.GetBody
	if t.guard == nil {
		return base.RoundTrip(req)
	}
	req.GetBody = nil
	for resends := 0; ; resends++ {
		resp, err := base.RoundTrip(req)
		if err != nil && errors.Is(context.Cause(req.Context()), errResend) {
			return resp, errResend
		}
		if err == nil || !t.refused(err) || getBody == nil || resends == maxResends {
			return resp, err
		}
		body, bodyErr := getBody()
		if bodyErr != nil {
			return resp, err
		}
		req = req.WithContext(req.Context()) // net/http may still hold the last copy
		req.Body = body
		t.conns.Store(0)
		t.guard.pending.Store(false)
	}
}

// Resent reports whether net/http or the base sent the request more than once. It takes a nil t.
func (t *Trace) Resent() bool { return t != nil && t.conns.Load() > 1 }

// refused reports whether err proves that the server ignored the request. After
// an answer it proves nothing, since the base may have followed a redirect.
func (t *Trace) refused(err error) bool {
	return isRefusal(err) && (t.guard == nil || !t.guard.answered.Load())
}
