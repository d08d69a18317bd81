package respite

import (
	"time"

	"github.com/respite/respite/internal/pace"
)

const (
	// maxHold bounds how long a hint is remembered. Its own request gets it whole.
	maxHold = 24 * time.Hour
	// maxStall is how long a request without patience queues while nothing but
	// refusals comes back.
	maxStall = 2 * time.Minute
)

// A lane is the gate for one kind of call by one account. It holds them after a
// 429 with a hint, and paces them at the rate that 429s have taught it.
type lane struct {
	station
	config *config

	heldUntil time.Time
	heldSince uint64    // on shared.clock
	probeAt   time.Time // when one call may test a long hold

	pacer        *pacer
	paceIsOwn    bool      // its limit has proved not to be another route's
	refusedSince time.Time // zero after a success
	refusedAt    time.Time // the latest

	quota        *quota
	quotaIsOwn   bool // it has proved not to be another route's
	quotaIsLoose bool // the server does not enforce it
}

// laneOf makes the lane if need be, unless troubleAt is zero. It requires that mu is held.
func (s *shared) laneOf(t *target, route uint64, troubleAt time.Time) *lane {
	k := key{t.originHash, route, kindLane}
	l := find[*lane](s, k)
	if l == nil && !troubleAt.IsZero() {
		l = &lane{station: station{key: k, origin: t.origin.String(), until: troubleAt}, config: s.config, pacer: newPacer()}
		s.add(k, l)
	}
	if l != nil {
		l.until = later(l.until, troubleAt)
	}
	return l
}

// Until keeps a lane while it is paused.
func (l *lane) Until() time.Time { return later(l.station.Until(), l.pausedUntil()) }

// pausedUntil is the end of the hold, or the reset of a spent quota.
func (l *lane) pausedUntil() time.Time {
	if l.quota != nil && l.quota.count.Spent() {
		return later(l.heldUntil, l.quota.count.Reset())
	}
	return l.heldUntil
}

func (l *lane) opening(now time.Time, p plea) opening {
	held := l.heldUntil.After(now)
	if !held && l.line.Len() == 0 && l.pacer.rate.Stale(now) {
		l.pacer = &pacer{rate: l.pacer.rate.Off()}
	}
	rate := &l.pacer.rate
	o := opening{reason: ReasonLearnedRate, line: &l.line, at: rate.Next(), notBefore: rate.Next(), gap: rate.Gap(), guess: !rate.Confirmed()}
	if o.guess {
		o.notBefore = time.Time{} // the next success may bring it forward
	}
	if !l.refusedSince.IsZero() {
		o.lastCall = later(p.since.Add(-p.waited), l.refusedSince).Add(max(maxStall, 2*p.maxWait))
	}
	switch {
	case held:
		o.reason, o.at = ReasonHold, sooner(l.heldUntil, l.probeAt)
		o.waitFor(now, l.heldUntil, p)
	case l.quota != nil && !rate.On():
		o.reason = ReasonQuota // the only thing that the line can be waiting for
	}
	return o
}

// waitFor notes a time named by the server, which may be too far off to wait for.
func (o *opening) waitFor(now, named time.Time, p plea) {
	if o.notBefore = later(o.notBefore, named); named.Sub(now) > p.maxWait {
		o.lastCall = now
	}
}

func (l *lane) pass(now time.Time, _ plea, t ticket) ticket {
	if l.heldUntil.After(now) {
		l.probeAt = now.Add(pace.Recheck)
	} else {
		l.pacer.rate.Send(now)
	}
	t.laned = true
	return t
}

// record returns a notice if the hold has changed.
func (l *lane) record(r *report) (news Notice) {
	// Only a call that left during or after the hold knows better than it.
	fresh := r.number > l.heldSince
	switch r.Health {
	case Alive:
		l.refusedSince = time.Time{}
		l.pacer.rate.Deliver(r.sent)
		if fresh && l.heldUntil.After(r.now) {
			l.hold(r.now, 0, r.arrived)
			return Notice{Kind: NoticeHold, Origin: l.origin, Route: l.key.id}
		}
	case Throttling:
		l.refusedSince, l.refusedAt = sooner(l.refusedSince, r.now), r.now
		wait := min(r.Wait, maxHold)
		if wait > 0 && l.config.uses(Holds) && (fresh || r.now.Add(wait).After(l.heldUntil)) {
			l.hold(r.now, wait, r.arrived)
			if !r.Quota.spent() { // a quota meters the waiters out by itself
				l.paceAfterHold(r.now)
			}
			return Notice{Kind: NoticeHold, Origin: l.origin, Route: l.key.id, Wait: wait}
		}
	}
	return news
}

func (l *lane) hold(now time.Time, wait time.Duration, tick uint64) {
	l.heldUntil, l.probeAt, l.heldSince = now.Add(wait), now.Add(pace.Recheck), tick
}

// paceAfterHold keeps the waiters from leaving together.
func (l *lane) paceAfterHold(now time.Time) {
	if l.config.uses(LearnedRate) {
		l.pacer.rate.Start(now)
	}
}
