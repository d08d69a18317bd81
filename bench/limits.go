package bench

import (
	"math"
	"net/http"
	"strconv"
	"time"
)

// bucket is a token bucket that starts full.
type bucket struct {
	rate, burst float64
	refusalCost float64 // in tokens; the debt stops at one burst, so the upstream can recover

	used float64
	last time.Duration
}

// capacity returns a bucket with a quarter second of burst.
func capacity(rate float64) *bucket { return &bucket{rate: rate, burst: max(1, rate/4)} }

// refuses takes a token, or reports that there is none.
func (b *bucket) refuses(at time.Duration) bool {
	b.used = max(0, b.used-b.rate*(at-b.last).Seconds())
	b.last = at
	if b.used+1 > b.burst {
		b.used = min(b.used+b.refusalCost, 2*b.burst)
		return true
	}
	b.used++
	return false
}

const (
	collapseLoad = 2 // times the capacity
	collapseTime = 30 * time.Second
)

// fragile is a server that falls over when any one second, aligned to the
// clock or not, brings more than limit calls. Calls made while it is down do
// not count against it.
type fragile struct {
	limit     float64
	downUntil time.Duration

	recent    []time.Duration
	collapses float64
}

func (f *fragile) refuses(at time.Duration) bool {
	if at < f.downUntil {
		return true
	}
	f.recent = append(after(f.recent, at-time.Second), at)
	if float64(len(f.recent)) <= f.limit {
		return false
	}
	f.collapses++
	f.downUntil = at + collapseTime
	return true
}

// window is a quota announced in GitHub's headers. Refused calls are free.
type window struct {
	start   time.Time
	limit   int
	length  time.Duration
	phase   time.Duration // how far into a fixed window the run starts
	rolling bool

	expiries []time.Duration // when each counted call stops counting
}

func (w *window) rule(_ *http.Request, at time.Duration, h http.Header) int {
	w.expiries = after(w.expiries, at)
	spent := len(w.expiries) >= w.limit
	if !spent {
		expiry := at + w.length
		if !w.rolling {
			expiry -= (at + w.phase) % w.length
		}
		w.expiries = append(w.expiries, expiry)
	}
	reset := w.expiries[0]
	h.Set("X-RateLimit-Limit", strconv.Itoa(w.limit))
	h.Set("X-RateLimit-Remaining", strconv.Itoa(w.limit-len(w.expiries)))
	h.Set("X-RateLimit-Reset", strconv.FormatInt(w.start.Add(reset+time.Second-1).Unix(), 10))
	if spent {
		h.Set("Retry-After", strconv.Itoa(int(math.Ceil((reset - at).Seconds()))))
		return http.StatusTooManyRequests
	}
	return http.StatusOK
}

// after returns the part of sorted that is later than t.
func after(sorted []time.Duration, t time.Duration) []time.Duration {
	for len(sorted) > 0 && sorted[0] <= t {
		sorted = sorted[1:]
	}
	return sorted
}
