package respite

import (
	"time"

	"github.com/respite/respite/internal/line"
)

// minSpread is the least window over which refused calls are told to return.
const minSpread = 500 * time.Millisecond

// The order in which a request meets its gates: from the fewest sharers to the most.
const (
	atLane = iota
	atQuota
	atLimit
	atUpstream
)

// A ruling is one look at the gates. If it has no reason, the request may go.
type ruling struct {
	reason    Reason
	refusal   *stop
	lookAgain time.Time // zero for when woken
	needToken bool
}

// rule passes a request through all its gates at once, or through none, so
// that it never holds a token or a slot while it waits for something else.
func (s *shared) rule(a *admission, t *ticket) (r ruling) {
	now := s.lock()
	defer s.mu.Unlock()
	s.findGates(now, a)

	newcomer, standing := a.waiter == nil, false
	for depth, g := range a.gates {
		var o opening
		if g != nil {
			o = g.opening(now, a.plea)
		}
		shut, behind := o.at.After(now), o.line != nil && o.line.Blocks(a.waiter)
		if !shut && !behind {
			if !standing && a.waiter != nil {
				a.waiter.Pass(depth, o.line)
			}
			continue
		}
		if a.patient {
			o.lastCall = time.Time{}
		}
		if due, hopeless := a.foresee(now, o, newcomer); hopeless {
			r.refuse(now, o.reason, a.returnAt(now, g, o, due))
		}
		r.lookAgain = sooner(r.lookAgain, sooner(a.giveUp, o.lastCall))
		if !standing && r.refusal == nil {
			s.stand(a, depth, o.line)
			if standing, r.reason = true, o.reason; !behind {
				r.lookAgain = sooner(r.lookAgain, o.at)
			}
		}
	}
	switch {
	case r.reason != "":
	case s.config.shareRate && !a.hasToken:
		// Only the first in line asks the fleet, so its load does not grow with the queue.
		s.stand(a, atLimit, &a.gates[atLimit].post().line)
		r.reason, r.needToken = ReasonRateLimit, true
	default:
		*t = s.pass(now, a)
	}
	return r
}

// foresee estimates when the request's turn comes, and whether that is too late.
func (a *admission) foresee(now time.Time, o opening, newcomer bool) (due time.Time, hopeless bool) {
	due = later(o.notBefore, now)
	if o.guess && a.released { // it has no time to wait for the rate to climb
		due = later(due, o.at)
	}
	if newcomer && (!o.guess || a.released) {
		due = due.Add(saturate(float64(o.gap) * float64(o.line.Len())))
	}
	limit := sooner(a.giveUp, o.lastCall)
	return due, !limit.IsZero() && (due.After(limit) || !now.Before(limit))
}

// returnAt spreads out the calls that a gate turns away.
func (a *admission) returnAt(now time.Time, g gate, o opening, due time.Time) time.Time {
	jitter := Spread(max(due.Sub(now)/2, minSpread))
	if a.released {
		due = g.post().book(due, o)
	}
	return due.Add(jitter)
}

// refuse keeps the refusal that lasts longest.
func (r *ruling) refuse(now time.Time, reason Reason, returnAt time.Time) {
	if wait := returnAt.Sub(now); r.refusal == nil || wait > r.refusal.wait {
		r.reason, r.refusal = reason, &stop{reason: reason, wait: wait}
	}
}

// findGates requires that mu is held, as do stand, pass and stepOut.
func (s *shared) findGates(now time.Time, a *admission) {
	t := &a.target
	a.plea.route = s.routeOf(t, time.Time{})
	a.gates = [line.Depth]gate{}
	if l := find[*lane](s, key{t.originHash, a.plea.route, kindLane}); l != nil {
		if a.gates[atLane] = l; l.quota != nil {
			a.gates[atQuota] = l.quota
		}
	}
	if s.config.limited() {
		a.gates[atLimit] = s.limitOf(now, t)
	}
	if u := find[*upstream](s, key{origin: t.originHash, kind: kindUpstream}); u != nil {
		a.gates[atUpstream] = u
	}
}

func (s *shared) stand(a *admission, depth int, l *line.Line) {
	if a.waiter == nil {
		a.waiter = line.NewWaiter(s.tick())
	}
	a.waiter.Stand(depth, l)
	a.waiter.LeaveFrom(depth + 1)
}

func (s *shared) pass(now time.Time, a *admission) ticket {
	s.stepOut(a)
	t := ticket{sent: now, number: s.tick()}
	for _, g := range a.gates {
		if g != nil {
			a.plea.queued += g.post().line.Len()
			t = g.pass(now, a.plea, t)
		}
	}
	return t
}

func (s *shared) stepOut(a *admission) {
	if a.waiter == nil {
		return
	}
	a.waiter.LeaveFrom(0)
	a.waiter = nil
	for _, g := range a.gates {
		if g != nil {
			s.records.Review(g.post().key)
		}
	}
}

// leave takes a request that was not admitted out of its lines.
func (s *shared) leave(a *admission) {
	if a.waiter != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.stepOut(a)
	}
}
