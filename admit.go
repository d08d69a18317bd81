package respite

import (
	"cmp"
	"net/http"
	"time"

	"github.com/respite/respite/internal/line"
)

const (
	// briefWait is the longest that a NoWait call stays for its turn.
	briefWait = 100 * time.Millisecond
	// fleetRoundTrip is how long asking for a token may take before it counts as a wait.
	fleetRoundTrip = 5 * time.Millisecond
	// minSpread is the least window over which refused calls are told to return.
	minSpread = 500 * time.Millisecond
)

// The order in which a request meets its gates: from the fewest sharers to the most.
const (
	atLane = iota
	atQuota
	atLimit
	atUpstream
)

// An admission is one request's way through its gates.
type admission struct {
	target target
	plea   plea

	giveUp   time.Time // zero for never
	patient  bool
	released bool // under NoWait
	hasToken bool // from the fleet's rate limit

	waiter *line.Waiter // nil until it has to wait
	gates  [line.Depth]gate
}

// A ruling is one look at the gates. If it has no reason, the request may go.
type ruling struct {
	reason    Reason
	refusal   *stop
	lookAgain time.Time // zero for when woken
	needToken bool
}

// admit waits until the call may make an attempt, or says why it may not.
func (c *call) admit() *stop {
	if end := interrupted(c.req); end != nil {
		return end
	}
	if !c.config.limited() && !c.transport.shared.mayKnow(c.req, &c.target) {
		return nil
	}
	a := c.newAdmission()
	waited, end := c.queue(&a)
	if waited.Reason != "" {
		c.waited += waited.Duration
		c.emit(waited)
	}
	if end != nil && end.cause == nil {
		c.emit(Event{Kind: EventRefused, Attempt: c.attempts, Reason: end.reason, Duration: end.wait})
	}
	return end
}

// queue is the one place where a request waits on others.
func (c *call) queue(a *admission) (waited Event, end *stop) {
	s := &c.transport.shared
	defer s.leave(a)
	for {
		r := s.rule(a, &c.ticket)
		if r.reason == "" || r.refusal != nil {
			return waited, r.refusal
		}
		if r.needToken {
			s.takeToken(c.req.Context(), a)
			end = interrupted(c.req)
		} else {
			end = sleep(c.req, r.lookAgain, a.waiter.Woken)
		}
		if took := time.Since(a.plea.since); !r.needToken || took > fleetRoundTrip {
			waited = Event{Kind: EventWait, Attempt: c.attempts, Reason: cmp.Or(waited.Reason, r.reason), Duration: took}
		}
		if end != nil {
			return waited, end
		}
	}
}

func (c *call) newAdmission() admission {
	c.target.identify(c.config, c.req)
	now := time.Now()
	a := admission{target: c.target, plea: plea{since: now, waited: c.waited, maxWait: c.config.maxWait, rideOut: c.config.rideOut}, patient: c.config.patient()}
	var reason Reason
	if a.giveUp, reason = c.bound(); !a.giveUp.IsZero() && reason == ReasonDeadline {
		// A request sent at its last moment would only time out, perhaps half done.
		a.giveUp = a.giveUp.Add(-min(a.giveUp.Sub(now)/20, time.Second))
	}
	if c.release != nil {
		a.released, a.patient, a.plea.rideOut = true, false, 0
		a.giveUp = sooner(a.giveUp, now.Add(briefWait))
	}
	return a
}

// sleep waits until the given time, if any, or a signal on woken.
func sleep(req *http.Request, until time.Time, woken <-chan struct{}) *stop {
	var due <-chan time.Time
	if !until.IsZero() {
		timer := time.NewTimer(time.Until(until))
		defer timer.Stop()
		due = timer.C
	}
	select {
	case <-due:
	case <-woken:
	case <-req.Context().Done():
	case <-legacyCancel(req):
	}
	return interrupted(req)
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
	if newcomer && (!o.guess || a.released) {
		due = due.Add(saturate(float64(o.gap) * float64(o.line.Len())))
	}
	limit := sooner(a.giveUp, o.lastCall)
	return due, !limit.IsZero() && (due.After(limit) || !now.Before(limit))
}

// returnAt spreads out the calls that a gate turns away.
func (a *admission) returnAt(now time.Time, g gate, o opening, due time.Time) time.Time {
	at := due.Add(Spread(max(due.Sub(now)/2, minSpread)))
	if a.released {
		at = later(at, g.post().book(due, o.gap))
	}
	return at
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
