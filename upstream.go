package respite

import (
	"sync/atomic"
	"time"

	"github.com/respite/respite/internal/line"
	"github.com/respite/respite/internal/pace"
	"github.com/respite/respite/internal/table"
)

// An upstream is the gate for an origin that has failed lately: its circuit,
// the ramp that follows an outage, and its retry budget.
type upstream struct {
	station
	config    *config
	circuit   circuit
	strangers line.Line // requests of routes that have not failed, waiting to probe
	ramp      ramp
	budget    pace.Budget
	seatTaken atomic.Bool // by the one call that may retry beyond the budget
}

// upstreamOf makes the record if need be, unless troubleAt is zero. It requires that mu is held.
func (s *shared) upstreamOf(t *target, troubleAt time.Time) *upstream {
	k := key{origin: t.originHash, kind: kindUpstream}
	u := find[*upstream](s, k)
	if u == nil && !troubleAt.IsZero() {
		u = &upstream{
			station: station{key: k, origin: t.origin.String(), until: troubleAt}, config: s.config,
			circuit: circuit{config: s.config},
		}
		s.add(k, u)
	}
	if u != nil {
		u.until = later(u.until, troubleAt)
	}
	return u
}

// Until ranks an open circuit above every record that is idle.
func (u *upstream) Until() time.Time {
	switch {
	case u.strangers.Len() > 0:
		return table.Pinned
	case u.circuit.open():
		return later(u.station.Until(), u.circuit.nextProbe.Add(2*forgetAfter))
	}
	return u.station.Until()
}

func (u *upstream) opening(now time.Time, p plea) opening {
	if !u.circuit.open() {
		o := u.ramp.opening(now, p)
		o.line = &u.line
		return o
	}
	o := u.circuit.opening(now, p)
	if o.line = &u.line; u.circuit.isStranger(p.route) {
		o.line = &u.strangers
	}
	return o
}

func (u *upstream) pass(now time.Time, p plea, t ticket) ticket {
	if u.circuit.open() {
		u.circuit.startProbe(now, t.number, p.route)
		t.probing = u
	} else {
		p.queued += u.strangers.Len()
		if t.ramped = u.ramp.pass(now, p); !u.ramp.outrunAt.IsZero() {
			u.circuit.leastRun = maxRun // bursts of failures are to be expected
		}
	}
	return t
}

// record returns the change to the circuit, and a notice for the fleet, if any.
func (u *upstream) record(r *report) (change EventKind, news Notice) {
	if r.number < u.circuit.changed {
		return "", news // it left before the circuit last moved, and is old news
	}
	defer u.wake()
	failed, wasOpen := r.Health == Failing, u.circuit.open()
	if wasOpen && !failed {
		u.close(r.now, r.arrived)
		return EventCircuitClosed, Notice{Kind: NoticeClosed, Origin: u.origin}
	}
	if u.ramp.record(r); failed {
		u.budget.Fail()
	} else if r.Health == Alive {
		u.budget.Succeed()
	}
	if !u.config.uses(Circuit) {
		return "", news
	}
	if u.circuit.record(r); !u.circuit.open() {
		return "", news
	}
	if !wasOpen {
		change = EventCircuitOpen
	}
	return change, Notice{Kind: NoticeOpen, Origin: u.origin, Route: r.route, Wait: r.Wait, Age: r.now.Sub(u.circuit.openedAt)}
}

// close lets the waiters back, as a ramp.
func (u *upstream) close(now time.Time, tick uint64) {
	u.circuit.close(now, tick)
	if u.budget, u.until = (pace.Budget{}), now; u.config.uses(Ramp) {
		u.ramp = newRamp(now, u.line.Len()+u.strangers.Len())
	}
}

// overBudget is false in an outage, where the circuit holds retries back instead.
func (u *upstream) overBudget() bool {
	return u.config.uses(RetryBudget) && u.budget.Spent() && !u.circuit.open()
}

func (u *upstream) wake() {
	u.line.WakeFirst()
	u.strangers.WakeFirst()
}
