package admission

import (
	"math/rand/v2"
	"time"

	"github.com/respite/respite/internal/mono"
	"github.com/respite/respite/internal/waitq"
)

const (
	// shedAfter is how long a call without patience waits in a standing queue.
	shedAfter = 15 * time.Second
	// minSpread is the least window over which refused calls are told to return.
	minSpread = 500 * time.Millisecond

	// Jobs that do not wait are told to return this far apart, where no rate is known.
	returnGap = 20 * time.Millisecond
	// In an outage the gap grows with its age, up to eight jobs a second, so that
	// their runs take little of a job queue's time.
	returnsPerAge, outageReturnGap = 200, 125 * time.Millisecond
	// maxBooking is the furthest that returns are spread beyond a gate's opening.
	maxBooking = 10 * time.Minute
)

// A step is what a request does after one look at its gates. With no reason, it has its permit.
type step struct {
	reason     Reason
	refused    bool
	retryIn    time.Duration
	lookAgain  mono.Time // unless it is woken first
	needsToken *declared
}

// look passes a request through all its gates at once, or through none, so that
// it never holds a token or a slot while it waits for something else.
func (o *origin) look(now mono.Time, r *request, p *Permit) step {
	gates := o.findGates(now, r)
	s, first, latest := step{lookAgain: mono.Never}, -1, mono.Time(-1)
	for i := range gates {
		g := &gates[i]
		behind := !g.skipQueue && g.queue.Blocks(r.waiter, r.rankAt(g))
		tooLate := now > r.giveUp && r.waiter.In(&g.queue) && !r.NoWait && !r.atOnce
		if g.at <= now && !behind && !tooLate {
			continue
		}
		due, limit := r.due(now, g), r.waitLimit(g)
		if due > limit || now >= limit {
			s.refuse(g.reason, r.returnAt(now, g, due).Sub(now))
		}
		if !s.refused && g.at > latest { // a queue may only be waiting for a later gate
			s.reason, latest = g.reason, g.at
		}
		s.wakeBy(now, limit, g.review)
		if first < 0 && !behind {
			s.wakeBy(now, g.at)
		}
		if first < 0 {
			first = i
		}
	}

	switch {
	case s.refused && r.waiter != nil:
		r.waiter.Expire()
	case s.refused:
	case first >= 0:
		r.stand(now, gates[:first+1])
		s.wakeBy(now, r.bypass)
		if !r.Patient {
			s.wakeBy(now, r.arrived.Add(shedAfter-r.waited), now.Add(shedAfter/4))
		}
	case o.config.Take != nil && r.asked == 0:
		// Only the first in the queue asks the fleet, so its load does not grow with the queue.
		for i := range gates {
			if gates[i].limit != nil {
				r.stand(now, gates[:i+1])
				s.reason, s.needsToken = RateLimit, gates[i].limit
			}
		}
	default:
		o.pass(now, r, gates, p)
	}
	return s
}

// refuse keeps the refusal that lasts longest.
func (s *step) refuse(reason Reason, retryIn time.Duration) {
	if !s.refused || retryIn > s.retryIn {
		s.refused, s.reason, s.retryIn = true, reason, retryIn
	}
}

func (s *step) wakeBy(now mono.Time, times ...mono.Time) {
	for _, t := range times {
		if t > now {
			s.lookAgain = min(s.lookAgain, t)
		}
	}
}

// rankAt lets a call that has not failed yet be the probe, since it is the better test.
func (r *request) rankAt(g *gate) int {
	if g.stopped != nil && r.attempts > 0 {
		return r.rank + 1
	}
	return r.rank
}

// due is the soonest that the request's turn can come.
func (r *request) due(now mono.Time, g *gate) mono.Time {
	due := max(g.notBefore, now)
	if r.NoWait && g.at != mono.Never { // it has no time to wait for things to improve
		due = max(due, g.at)
	}
	if !r.waiter.In(&g.queue) && (g.steady || r.NoWait && g.stopped == nil) {
		due = due.Add(mono.Seconds(g.gap.Seconds() * float64(g.queue.Ahead(r.rank))))
	}
	return due
}

// waitLimit is when the request stops waiting at a gate.
func (r *request) waitLimit(g *gate) mono.Time {
	switch {
	case r.Patient:
		return r.giveUp
	case g.waitUntil != 0:
		return min(r.giveUp, g.waitUntil)
	case g.queue.Standing(r.rank) && g.reason != RecoveryRamp:
		return min(r.giveUp, r.arrived.Add(shedAfter-r.waited))
	}
	return r.giveUp
}

// stand queues the request at the last of the gates. It keeps its places at the
// others, unless a stop would then hold up calls there that it does not cover.
func (r *request) stand(now mono.Time, gates []gate) {
	if r.waiter == nil {
		r.waiter = waitq.NewWaiter()
	}
	last := &gates[len(gates)-1]
	if last.stopped != nil {
		gates = gates[len(gates)-1:]
	}
	keep := make([]*waitq.Queue, 0, 4)
	for i := range gates {
		keep = append(keep, &gates[i].queue)
	}
	r.waiter.LeaveAllBut(keep...)
	r.waiter.Join(now, &last.queue, r.rankAt(last), r.live.calls)
}

// returnAt spreads out the calls that a gate turns away. Jobs that do not wait
// are in no queue, so each books its own time, and a crowd returns as a stream.
func (r *request) returnAt(now mono.Time, g *gate, due mono.Time) mono.Time {
	if !r.NoWait {
		return due.Add(rand.N(max(due.Sub(now)/2, minSpread)))
	}
	if g.booked.Sub(due) > maxBooking && !g.steady {
		return due.Add(rand.N(maxBooking))
	}
	gap := max(g.gap, returnGap)
	if g.steady && g.gap > 0 {
		gap = g.gap
	}
	at := max(g.booked, due)
	g.booked = at.Add(gap)
	return at.Add(rand.N(gap/4 + 1))
}
