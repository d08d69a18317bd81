package bench

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"sync"
	"syscall"
	"time"
)

// An exchange is one attempt as the upstream sees it. It starts as a 200 after
// the usual time, and a handler changes that.
type exchange struct {
	req    *http.Request
	at     time.Duration // into the run
	status int
	header http.Header
	err    error         // returned in place of a response
	takes  time.Duration // from at until the answer
}

// A handler decides an exchange. Handlers are called one at a time.
type handler func(*exchange)

// A hit is the record of an exchange.
type hit struct {
	sent, ended time.Duration
	status      int  // 0 for an error
	abandoned   bool // the client left before the answer
}

// upstream is an in-memory server. It decides an answer first and delivers it
// later, so answers overtake one another and their headers are a little stale.
type upstream struct {
	start   time.Time
	rtt     time.Duration // the mean; an answer takes from half to one and a half times it
	halfway bool          // a request spends half of that time on its way in

	mu       sync.Mutex
	handlers []handler
	rand     *rand.Rand
	hits     []hit
}

// serve sets the handlers. An exchange passes through them until one refuses it.
func (u *upstream) serve(handlers ...handler) { u.handlers = handlers }

func (u *upstream) now() time.Duration { return time.Since(u.start) }

func (u *upstream) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := drain(req); err != nil {
		return nil, err
	}
	ctx := req.Context()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	sent := u.now()
	e := &exchange{req: req, status: http.StatusOK, header: http.Header{}, takes: u.drawLatency()}
	if u.halfway {
		e.takes /= 2
		// A client that leaves now cannot recall the request, so it is still counted.
		_ = sleep(ctx, e.takes)
	}
	u.handle(e)
	e.trace()
	err := sleep(ctx, e.takes)
	u.record(hit{sent, u.now(), e.status, err != nil})
	if err != nil {
		return nil, err
	}
	if e.err != nil {
		return nil, e.err
	}
	if len(e.header) > 0 {
		e.header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	}
	return &http.Response{StatusCode: e.status, Header: e.header, Body: http.NoBody, Request: req}, nil
}

// trace tells a client that traces its requests how far this one got, as net/http would.
func (e *exchange) trace() {
	trace := httptrace.ContextClientTrace(e.req.Context())
	if trace == nil {
		return
	}
	if trace.GetConn != nil {
		trace.GetConn(e.req.URL.Host + ":443")
	}
	if errors.Is(e.err, syscall.ECONNREFUSED) {
		return
	}
	if trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{})
	}
	if trace.WroteHeaders != nil {
		trace.WroteHeaders()
	}
	if trace.WroteRequest != nil {
		trace.WroteRequest(httptrace.WroteRequestInfo{})
	}
}

func (u *upstream) drawLatency() time.Duration {
	u.mu.Lock()
	defer u.mu.Unlock()
	return times(u.rtt, 0.5+u.rand.Float64())
}

func (u *upstream) handle(e *exchange) {
	u.mu.Lock()
	defer u.mu.Unlock()
	e.at = u.now()
	for _, h := range u.handlers {
		h(e)
		if e.status != http.StatusOK {
			return
		}
	}
}

func (u *upstream) record(h hit) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.hits = append(u.hits, h)
}

// chance reports true with probability p. Only a handler may call it.
func (u *upstream) chance(p float64) bool { return u.rand.Float64() < p }

func (u *upstream) count(match func(hit) bool) float64 {
	var n float64
	for _, h := range u.hits {
		if match(h) {
			n++
		}
	}
	return n
}

func (u *upstream) attempts() float64 { return float64(len(u.hits)) }

// answered counts the attempts that were given a status.
func (u *upstream) answered(status int) float64 {
	return u.count(func(h hit) bool { return h.status == status })
}

// failed counts the attempts that were not given a 200.
func (u *upstream) failed() float64 { return u.attempts() - u.answered(http.StatusOK) }

// drain reads and closes a request's body, as a real transport does.
func drain(req *http.Request) error {
	if req.Body == nil {
		return nil
	}
	defer req.Body.Close()
	_, err := io.Copy(io.Discard, req.Body)
	return err
}

func sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
