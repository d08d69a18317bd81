package respite

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
)

// reach is how far an attempt is known to have got.
type reach uint32

const (
	reachUnknown reach = iota
	reachConnecting
	reachConnected
)

// A tracer learns whether a request got a connection. Nothing else can tell a
// reset in the TLS handshake from one after the request was written.
type tracer struct {
	hooks   httptrace.ClientTrace
	carrier context.Context // of hooks, and nothing else
	reach   atomic.Uint32
}

// tracers are reused, because making one costs as much as the rest of a success.
var tracers = sync.Pool{New: func() any {
	t := new(tracer)
	t.hooks.GetConn = func(string) { t.reach.CompareAndSwap(uint32(reachUnknown), uint32(reachConnecting)) }
	t.hooks.GotConn = func(httptrace.GotConnInfo) { t.reach.Store(uint32(reachConnected)) }
	t.carrier = httptrace.WithClientTrace(context.Background(), &t.hooks)
	return t
}}

// A tracedRequest is a copy of a request and its context, in one allocation.
type tracedRequest struct {
	http.Request
	ctx    tracedContext
	tracer *tracer
}

// A tracedContext shows its tracer only during the attempt, so that a context
// that is kept longer cannot mislead the tracer's next user.
type tracedContext struct {
	context.Context
	tracer atomic.Pointer[tracer]
}

func (c *tracedContext) Value(key any) any {
	if t := c.tracer.Load(); t != nil {
		if hooks := t.carrier.Value(key); hooks != nil {
			return hooks
		}
	}
	return c.Context.Value(key)
}

func trace(ctx context.Context, req *http.Request) *tracedRequest {
	r := &tracedRequest{tracer: tracers.Get().(*tracer)}
	r.tracer.reach.Store(uint32(reachUnknown))
	if httptrace.ContextClientTrace(ctx) != nil {
		ctx = httptrace.WithClientTrace(ctx, &r.tracer.hooks) // joins the caller's hooks for good
	} else {
		r.ctx.Context, ctx = ctx, &r.ctx
		r.ctx.tracer.Store(r.tracer)
	}
	r.Request = *req.WithContext(ctx)
	return r
}

// end returns the attempt's reach. After a failure the base may still be at
// work, so only a success gives its tracer back.
func (r *tracedRequest) end(succeeded bool) reach {
	got := reach(r.tracer.reach.Load())
	if r.ctx.tracer.Swap(nil) != nil && succeeded {
		tracers.Put(r.tracer)
	}
	return got
}
