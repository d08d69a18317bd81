package limiter

import (
	"math"
	"time"

	"github.com/respite/respite/internal/mono"
)

// A Limiter learns a hidden limit from refusals. It has two caps, on the rate and
// on the calls in flight. The zero value lets everything through.
type Limiter struct {
	rate        rate
	concurrency concurrency
}

// A Ticket is a call that a Limiter has counted. The zero value is one that it has not.
type Ticket uint64

// limpingLoss is the baseline loss expected of a server that has just started.
const limpingLoss = 0.15

// NewRamp returns a Limiter that starts slowly, for the backlog of an outage.
func NewRamp(now mono.Time) Limiter {
	r := rate{ramp: true, cycle: tally{since: now}, delayedAt: now}
	r.detector.assume(limpingLoss)
	r.change(slowStart, startRate)
	return Limiter{rate: r}
}

// Active reports whether either cap is in force.
func (l *Limiter) Active() bool { return l.rate.phase != off || l.concurrency.capped() }

// Measured reports whether a cap has met the upstream's capacity. If not, it is a guess.
func (l *Limiter) Measured() bool {
	return l.rate.capacity > 0 && !l.rate.doubtful || l.concurrency.confirmed()
}

// LastCapacity is the calls a second that were last measured, or 0 if the rate is off.
func (l *Limiter) LastCapacity() float64 { return l.rate.measured }

// alike is the factor within which two routes' shares of one limit are taken to lie.
const alike = 4

// Absorb takes over the calls of other, if their capacity is like that of each of
// the routes that l has. It reports whether it did.
func (l *Limiter) Absorb(now mono.Time, other *Limiter, routes int) bool {
	ours, theirs := l.LastCapacity(), other.LastCapacity()
	if theirs > alike*ours || ours/float64(routes) > alike*theirs {
		return false
	}
	l.rate = rate{sent: l.rate.sent, measured: ours + theirs, cycle: tally{since: now}}
	l.rate.needed(now)
	l.rate.change(slowStart, max(ours, theirs))
	return true
}

// Reset forgets what has been learned.
func (l *Limiter) Reset() {
	l.rate = rate{sent: l.rate.sent}
	l.concurrency.strikes = 0
}

// Gap is the time between calls, or 0 if the rate is not capped.
func (l *Limiter) Gap() time.Duration { return l.rate.gap() }

// Next is when a call may leave. It is never while another must land first.
func (l *Limiter) Next() mono.Time {
	if l.concurrency.full() {
		return mono.Never
	}
	return l.rate.pacer.Next(l.rate.gap(), 1)
}

// Send records that a call left. Waited says that it had queued for its turn.
// One of Deliver, Refuse and Abandon must follow.
func (l *Limiter) Send(now mono.Time, waited bool) Ticket {
	call := l.rate.send(now, l.concurrency.inFlight, waited)
	l.concurrency.send(call)
	return Ticket(call)
}

// Abandon records that a call has ended without showing anything of the limit.
func (l *Limiter) Abandon(t Ticket) { l.concurrency.land(uint64(t), true) }

// Deliver records that a call was accepted.
func (l *Limiter) Deliver(now mono.Time, t Ticket) {
	l.concurrency.deliver(uint64(t))
	l.rate.deliver(now, uint64(t), l.concurrency.inFlight)
}

// Encourage records the success of a call that went round the limiter. That
// speeds up a slow start, and says nothing of a measured capacity.
func (l *Limiter) Encourage() {
	if l.rate.phase == slowStart {
		l.rate.climb(math.Inf(1), l.concurrency.inFlight)
	}
}

// Refuse records that a call was refused. Goodput is an upper bound on the recent
// deliveries a second, from which a search for the rate starts. Hinted says that
// the server asked for a wait.
func (l *Limiter) Refuse(now mono.Time, t Ticket, goodput float64, hinted bool) {
	// A ramp's levels rise all the time, so each refusal would seem to come at a new one.
	explained := l.concurrency.refuse(uint64(t), l.rate.sent, !l.rate.ramp)
	switch {
	case !explained:
		l.rate.refuse(now, uint64(t), goodput, hinted)
	case l.concurrency.confirmed() && l.rate.capacity > 0:
		l.rate.change(slowStart, l.rate.perSecond) // what it measured was this cap
	}
}
