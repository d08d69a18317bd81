package respite

import (
	"context"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"github.com/respite/respite/internal/pace"
	"github.com/respite/respite/internal/table"
)

// A limit is the gate for the declared rate and concurrency of an origin or account.
type limit struct {
	station
	slots, running int           // slots is 0 for no limit
	tokens         *rate.Limiter // nil for no limit
	gap            time.Duration
	nextToken      time.Time
}

// limitOf requires that mu is held.
func (s *shared) limitOf(now time.Time, t *target) *limit {
	k := key{origin: t.originHash, kind: kindLimit}
	if s.config.account != nil {
		k.id = t.account
	}
	l := find[*limit](s, k)
	if l == nil {
		l = &limit{station: station{key: k, origin: t.origin.String(), until: now}, slots: s.config.maxConcurrent}
		if s.config.rate != rate.Inf {
			l.tokens = rate.NewLimiter(s.config.rate, s.config.burst)
			l.gap = saturate(float64(time.Second) / float64(s.config.rate))
		}
		s.add(k, l)
	}
	return l
}

// Until keeps a limit while it has slots out, or tokens still to refill.
func (l *limit) Until() time.Time {
	if l.running > 0 {
		return table.Pinned
	}
	return l.station.Until()
}

func (l *limit) opening(now time.Time, _ plea) opening {
	o := opening{reason: ReasonRateLimit, line: &l.line, at: l.nextToken, notBefore: l.nextToken, gap: l.gap}
	if full := l.slots > 0 && l.running >= l.slots; full && !o.at.After(now) {
		o.reason, o.at = ReasonConcurrency, unforeseen
	} else if l.tokens == nil {
		o.reason = ReasonConcurrency
	}
	return o
}

func (l *limit) pass(now time.Time, p plea, t ticket) ticket {
	l.until = now
	if l.tokens != nil {
		at := pace.OnTime(sooner(now, p.askedFleet), l.nextToken) // the round trip is not part of the gap
		l.tokens.ReserveN(at, 1)
		left := l.tokens.TokensAt(at)
		l.nextToken = at.Add(saturate(max(1-left, 0) * float64(l.gap)))
		l.until = at.Add(saturate((float64(l.tokens.Burst()) - left) * float64(l.gap)))
	}
	if l.slots > 0 {
		l.running++
		t.slot = l
	}
	return t
}

// freeAfterBody frees a slot when resp's body ends. Some SDKs drop a body
// unclosed, so like its connection, the slot also goes when ctx ends.
func (s *shared) freeAfterBody(ctx context.Context, resp *http.Response, slot *limit) {
	free := func() { s.abandon(&ticket{slot: slot}) }
	stopWatching := context.AfterFunc(ctx, free)
	afterBody(resp, func() {
		if stopWatching() {
			free()
		}
	})
}
