package respite

import (
	"time"

	"github.com/respite/respite/internal/pace"
)

// rampTemper is bold: an upstream that has just come back may fail a share of
// calls at any rate, and a whole backlog is waiting.
var rampTemper = pace.Temper{
	Start:     25,
	Step:      1.7,
	EaseIn:    3 * time.Second,
	Searching: pace.Doubt{Margin: 0.2, Alarm: 4},
	Confirmed: pace.Doubt{Margin: 0.2, Alarm: 4},
	MaxCruise: 5 * time.Second,
}

// maxRampWait is the wait beyond which a growing queue is no longer an outage's
// backlog, but an overload.
const maxRampWait = 5 * time.Second

// A ramp lets an outage's waiters back at a rate that climbs while the upstream
// keeps up. It ends when they have all left. The zero value has ended.
type ramp struct {
	rate      pace.Rate
	recovered routeSet // a route that has not is broken, not overloaded

	backlog  int       // of the outage itself, still to leave
	queued   int       // behind it, when it had left
	outrunAt time.Time // when the queue proved to be growing for good; zero if it has not
}

func newRamp(now time.Time, backlog int) ramp {
	r := ramp{rate: pace.Rate{Temper: &rampTemper}, backlog: backlog + 1}
	r.rate.Start(now)
	return r
}

// opening turns new calls away once the ramp is outrun, so that the queue drains
// and the ramp ends. An overload is better met by failing fast.
func (r *ramp) opening(now time.Time, p plea) opening {
	o := opening{reason: ReasonRamp, at: r.rate.Next(), gap: r.rate.Gap(), guess: true}
	if !r.outrunAt.IsZero() && p.since.After(r.outrunAt) {
		o.lastCall = now
	}
	return o
}

// pass reports whether the ramp paced the request.
func (r *ramp) pass(now time.Time, p plea) bool {
	if p.queued == 0 {
		*r = ramp{}
	}
	if !r.rate.On() {
		return false
	}
	r.rate.Send(now)
	if r.backlog > 0 {
		r.backlog, r.queued = r.backlog-1, p.queued
	} else if r.rate.Measured() && p.queued > r.queued*5/4 && now.Sub(p.since) > maxRampWait {
		r.outrunAt = sooner(r.outrunAt, now)
	}
	return true
}

func (r *ramp) record(attempt *report) {
	switch {
	case !r.rate.On():
	case attempt.Health == Alive:
		r.recovered.add(attempt.route)
		r.rate.Deliver(attempt.sent)
	case attempt.Health == Failing && r.recovered.has(attempt.route):
		r.rate.Refuse(attempt.now, attempt.sent)
	}
}
