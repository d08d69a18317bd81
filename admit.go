package respite

import (
	"cmp"
	"time"

	"github.com/respite/respite/internal/line"
)

const (
	// briefWait is the longest that a NoWait call stays for its turn.
	briefWait = 100 * time.Millisecond
	// fleetRoundTrip is how long asking for a token may take before it counts as a wait.
	fleetRoundTrip = 5 * time.Millisecond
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
