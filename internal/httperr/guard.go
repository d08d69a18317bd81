package httperr

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"reflect"
	"slices"
	"sync/atomic"
)

var errResend = errors.New("the server ended the request without an answer")

// A guard stops net/http from resending a write that has no body, or to which
// the base has given a GetBody of its own.
type guard struct {
	abort    context.CancelCauseFunc
	http2    atomic.Bool
	pending  atomic.Bool // a request is written, and has had no final answer
	answered atomic.Bool
	conn     atomic.Pointer[net.Conn]
}

func newGuard(hooks *httptrace.ClientTrace, req *http.Request, abort context.CancelCauseFunc) *guard {
	g := &guard{abort: abort}
	hooks.WroteHeaderField = func(name string, _ []string) {
		if name == ":method" || name == "Host" && replayedOverHTTP1(req) {
			g.http2.Store(name == ":method")
			g.pending.Store(true)
		}
	}
	hooks.GotFirstResponseByte = func() {
		g.answered.Store(true)
		g.pending.Store(false)
	}
	hooks.Got1xxResponse = func(int, textproto.MIMEHeader) error {
		g.pending.Store(g.http2.Load()) // HTTP/2 may still resend after such an answer
		return nil
	}
	return g
}

// replayedOverHTTP1 reports whether net/http takes req for idempotent, as it does
// a GET that is declared a write, and a POST with a blank key.
func replayedOverHTTP1(req *http.Request) bool {
	return slices.Contains([]string{"", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace}, req.Method) ||
		req.Header["Idempotency-Key"] != nil || req.Header["X-Idempotency-Key"] != nil
}

// gotConn runs before anything is written to conn. A PROTOCOL_ERROR retires its
// connection, so a resend on the same one follows a refused stream and is safe.
func (g *guard) gotConn(conn net.Conn) {
	last := g.conn.Swap(&conn)
	if !g.pending.Load() || last != nil && reflect.ValueOf(conn).Comparable() && *last == conn {
		return
	}
	g.abort(errResend)
	if !g.http2.Load() {
		_ = conn.Close() // HTTP/1 writes before it looks at the context
	}
}
