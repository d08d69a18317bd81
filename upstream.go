package respite

import (
	"sync/atomic"
	"time"

	"github.com/respite/respite/internal/line"
	"github.com/respite/respite/internal/pace"
	"github.com/respite/respite/internal/table"
)

// rampTemper expects an upstream that has just come back to fail a good share
// of calls at any rate.
var rampTemper = pace.Temper{
	Start:     25,
	Step:      1.7,
	EaseIn:    3 * time.Second,
	Searching: pace.Doubt{Margin: 0.2, Alarm: 4},
	Confirmed: pace.Doubt{Margin: 0.2, Alarm: 4},
	MaxCruise: 5 * time.Second,
}

// maxRampWait is the wait beyond which a ramp is no longer clearing an outage's
// backlog, but hiding an overload in a queue.
const maxRampWait = 5 * time.Second

// An upstream is the gate for an origin that has failed lately: its circuit,
// the ramp that follows an outage, and its retry budget.
type upstream struct {
	station
	config    *config
	circuit   circuit
	strangers line.Line // requests of routes that have not failed, waiting to probe
	ramp      pace.Rate
	backlog   int       // of the outage, still to leave
	outrunAt  time.Time // when new calls stopped queueing for the ramp; zero if they have not
	budget    pace.Budget
	seatTaken atomic.Bool // by the one call that may retry beyond the budget
}

// upstreamOf makes the record if need be, unless troubleAt is zero. It requires that mu is held.
func (s *shared) upstreamOf(o origin, troubleAt time.Time) *upstream {
	k := key{origin: o.hash(), kind: kindUpstream}
	u := find[*upstream](s, k)
	if u == nil && !troubleAt.IsZero() {
		u = &upstream{
			station: station{key: k, origin: o.String(), until: troubleAt}, config: s.config,
			circuit: circuit{config: s.config}, ramp: pace.Rate{Temper: &rampTemper},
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
		if u.skipsRamp(p) {
			return opening{}
		}
		return opening{reason: ReasonRamp, line: &u.line, at: u.ramp.Next(), gap: u.ramp.Gap(), guess: true}
	}
	o := u.circuit.opening(now, p)
	if o.line = &u.line; u.circuit.isStranger(p.route) {
		o.line = &u.strangers
	}
	return o
}

func (u *upstream) pass(now time.Time, p plea, t ticket) ticket {
	switch {
	case u.circuit.open():
		u.circuit.startProbe(now, t.number, p.route)
		t.probing = u
	case !p.backlog && u.strangers.Len() == 0:
		u.ramp.Stop()
		u.outrunAt = time.Time{}
	case !u.skipsRamp(p):
		u.ramp.Send(now)
		u.backlog, t.ramped = u.backlog-1, u.ramp.On()
		if u.outrunAt.IsZero() && !p.patient && u.backlog < 0 && u.ramp.Measured() && now.Sub(later(p.since, u.circuit.closedAt)) > maxRampWait {
			u.outrunAt = now
		}
	}
	return t
}

// skipsRamp leaves an overload to the retry budget, while the queue drains.
func (u *upstream) skipsRamp(p plea) bool {
	return !u.outrunAt.IsZero() && !p.patient && p.since.After(u.outrunAt)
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
	steering := u.ramp.On() && u.outrunAt.IsZero()
	switch {
	case wasOpen:
	case failed:
		if u.budget.Fail(); steering {
			u.ramp.Refuse(r.now, r.sent)
		}
	case r.Health == Alive:
		if u.budget.Succeed(); steering {
			u.ramp.Deliver(r.sent)
		}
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
	u.circuit = circuit{config: u.config, changed: tick, closedAt: now}
	u.budget, u.until, u.backlog, u.outrunAt = pace.Budget{}, now, u.line.Len(), time.Time{}
	if u.ramp.Stop(); u.config.uses(Ramp) {
		u.ramp.Start(now)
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
