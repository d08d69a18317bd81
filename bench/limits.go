package bench

import (
	"net/http"
	"slices"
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

func (b *bucket) refill(at time.Duration) {
	b.used = max(0, b.used-b.rate*(at-b.last).Seconds())
	b.last = at
}

func (b *bucket) left() float64 { return b.burst - b.used }

func (b *bucket) take(tokens float64) { b.used = min(b.used+tokens, 2*b.burst) }

// timeUntil returns how long it is until the bucket holds that many tokens.
func (b *bucket) timeUntil(tokens float64) time.Duration {
	return seconds(max(0, tokens-b.left()) / b.rate)
}

// refuseWith takes a token for each exchange, and gives a bare status when there is none.
func (b *bucket) refuseWith(status int) handler {
	return func(e *exchange) {
		b.refill(e.at)
		if b.left() < 1 {
			b.take(b.refusalCost)
			e.status = status
			return
		}
		b.take(1)
	}
}

// window allows so many calls in a length of time. Refused calls are free.
type window struct {
	limit   int
	length  time.Duration
	phase   time.Duration // how far into a fixed window the run starts
	rolling bool

	expiries []time.Duration // when each counted call stops counting
}

func (w *window) rate() float64 { return float64(w.limit) / w.length.Seconds() }

// enforce counts the exchange, or gives it a bare 429.
func (w *window) enforce(e *exchange) {
	w.expiries = after(w.expiries, e.at)
	if len(w.expiries) >= w.limit {
		e.status = http.StatusTooManyRequests
		return
	}
	expiry := e.at + w.length
	if !w.rolling {
		expiry -= (e.at + w.phase) % w.length
	}
	w.expiries = append(w.expiries, expiry)
}

// A dialect is a way to state a quota. Both round the reset up to a whole second.
type dialect string

const (
	epochReset dialect = "epoch" // X-RateLimit-*, with a Unix time, as GitHub has
	deltaReset dialect = "delta" // RateLimit-*, with the seconds left, as the early IETF drafts have
)

// announced is enforce with quota headers on every answer, and a hint on a 429.
func (w *window) announced(d dialect) handler {
	return func(e *exchange) {
		w.enforce(e)
		left := w.expiries[0] - e.at
		limit, remaining := strconv.Itoa(w.limit), strconv.Itoa(w.limit-len(w.expiries))
		if d == epochReset {
			e.header.Set("X-Ratelimit-Limit", limit)
			e.header.Set("X-Ratelimit-Remaining", remaining)
			e.header.Set("X-Ratelimit-Reset", strconv.FormatInt(time.Now().Add(left+time.Second-1).Unix(), 10))
		} else {
			e.header.Set("Ratelimit-Limit", limit)
			e.header.Set("Ratelimit-Remaining", remaining)
			e.header.Set("Ratelimit-Reset", ceilSeconds(left))
		}
		if e.status != http.StatusOK {
			e.hint(left)
		}
	}
}

const bytesPerToken = 4

// meterTokens limits requests and tokens a minute, and announces both as
// OpenAI does: each refills evenly, and its reset is the time until it is full.
func meterTokens(requestsPerMinute, tokensPerMinute int) handler {
	perMinute := func(n int) *bucket { return &bucket{rate: float64(n) / 60, burst: float64(n)} }
	requests, tokens := perMinute(requestsPerMinute), perMinute(tokensPerMinute)
	announce := func(h http.Header, name string, b *bucket) {
		h.Set("X-Ratelimit-Limit-"+name, strconv.Itoa(int(b.burst)))
		h.Set("X-Ratelimit-Remaining-"+name, strconv.Itoa(int(b.left())))
		h.Set("X-Ratelimit-Reset-"+name, b.timeUntil(b.burst).Round(time.Millisecond).String())
	}
	return func(e *exchange) {
		requests.refill(e.at)
		tokens.refill(e.at)
		cost := float64(e.req.ContentLength / bytesPerToken)
		if wait := max(requests.timeUntil(1), tokens.timeUntil(cost)); wait > 0 {
			e.status = http.StatusTooManyRequests
			e.hint(wait)
		} else {
			requests.take(1)
			tokens.take(cost)
		}
		announce(e.header, "Requests", requests)
		announce(e.header, "Tokens", tokens)
	}
}

// slots lets n exchanges run at once, and passes any more to refuse.
func slots(n int, refuse handler) handler {
	freeAt := make([]time.Duration, n)
	return func(e *exchange) {
		free := slices.IndexFunc(freeAt, func(t time.Duration) bool { return t <= e.at })
		if free < 0 {
			refuse(e)
			return
		}
		freeAt[free] = e.at + e.takes
	}
}

// threads works on n exchanges at once, and queues the rest in order without
// limit. It finishes the work of a client that has left.
func threads(n int) handler {
	freeAt := make([]time.Duration, n)
	return func(e *exchange) {
		next := slices.Index(freeAt, slices.Min(freeAt))
		freeAt[next] = max(freeAt[next], e.at) + e.takes
		e.takes = freeAt[next] - e.at
	}
}

const collapseTime = 30 * time.Second

// fragile is a server that falls over when any one second, aligned to the
// clock or not, brings more than limit calls. Calls made while it is down do
// not count against it.
type fragile struct {
	limit     float64
	downUntil time.Duration

	recent    []time.Duration
	collapses float64
}

func (f *fragile) handle(e *exchange) {
	if e.at < f.downUntil {
		down(e)
		return
	}
	f.recent = append(after(f.recent, e.at-time.Second), e.at)
	if float64(len(f.recent)) > f.limit {
		f.collapses++
		f.downUntil = e.at + collapseTime
		down(e)
	}
}

// after returns the part of sorted that is later than t.
func after(sorted []time.Duration, t time.Duration) []time.Duration {
	for len(sorted) > 0 && sorted[0] <= t {
		sorted = sorted[1:]
	}
	return sorted
}
