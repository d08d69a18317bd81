package bench

import (
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"
)

// A rule decides the status of a call that arrives at the given time into the
// run, and may set response headers. Rules are called one at a time.
type rule func(req *http.Request, at time.Duration, h http.Header) int

// A hit is one call that reached the upstream.
type hit struct {
	at, answered time.Duration
	status       int
}

// upstream is an in-memory server. It judges a call on arrival and answers
// later, so answers overtake one another and their headers are a little stale.
type upstream struct {
	start     time.Time
	latency   time.Duration // the mean; an answer takes from half to one and a half times it
	slowShare float64       // of answers that take 20 times as long

	mu   sync.Mutex
	rule rule
	rand *rand.Rand
	hits []hit
}

func (u *upstream) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		_, err := io.Copy(io.Discard, req.Body)
		req.Body.Close()
		if err != nil {
			return nil, err
		}
	}
	ctx := req.Context()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	resp, delay := u.judge(req)
	select {
	case <-time.After(delay):
		return resp, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (u *upstream) judge(req *http.Request) (*http.Response, time.Duration) {
	u.mu.Lock()
	defer u.mu.Unlock()
	at, h := time.Since(u.start), http.Header{}
	status := u.rule(req, at, h)
	if len(h) > 0 {
		h.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	}
	delay := times(u.latency, 0.5+u.rand.Float64())
	if u.slowShare > 0 && u.chance(u.slowShare) {
		delay *= 20
	}
	u.hits = append(u.hits, hit{at, at + delay, status})
	return &http.Response{StatusCode: status, Header: h, Body: http.NoBody, Request: req}, delay
}

// chance reports true with probability p. Only a rule may call it.
func (u *upstream) chance(p float64) bool { return u.rand.Float64() < p }

// failed counts the calls that reached the upstream and did not get a 200.
func (u *upstream) failed() (n float64) {
	for _, h := range u.hits {
		if h.status != http.StatusOK {
			n++
		}
	}
	return n
}

// failWhen answers with a bare status while failing holds, and otherwise 200.
func failWhen(status int, failing func(at time.Duration) bool) rule {
	return func(_ *http.Request, at time.Duration, _ http.Header) int {
		if failing(at) {
			return status
		}
		return http.StatusOK
	}
}

// down answers with a bare 503 for d, starting at from.
func down(from, d time.Duration) rule {
	return failWhen(http.StatusServiceUnavailable, func(at time.Duration) bool {
		return from <= at && at < from+d
	})
}

func times(d time.Duration, f float64) time.Duration { return time.Duration(float64(d) * f) }
