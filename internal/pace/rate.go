// Package pace holds the arithmetic of slowing down. Its types are plain values
// that take the time as an argument, and know nothing of HTTP or locks.
package pace

import (
	"math"
	"time"
)

const (
	startRate = 10.0 // calls a second, while nothing is known
	floorRate = 0.2  // so that even a closed door is tried every five seconds

	// climbStep is what one success adds to the rate. That doubles it every half
	// second, but only as fast as successes come back.
	climbStep = 1.4
	// easeIn is the seconds of traffic over which a climb from a known capacity
	// reaches full steps, so that it overshoots by little.
	easeIn = 3.0

	headroom  = 0.97 // share of the measured capacity to cruise at
	deepest   = 0.5  // share of the rate that one cut always leaves
	agreement = 0.15 // two measures this close confirm each other

	firstCruise  = time.Second
	cruiseGrowth = 5 // each confirmation multiplies the cruise by this

	// timerSlack is how much of a late wake-up is made good, so that coarse
	// timers do not cap the rate.
	timerSlack = 5 * time.Millisecond
	// memory is how long a rate outlives its cruise without being cut again.
	memory = 10 * time.Second
)

// A Doubt is how many refusals it takes to blame the rate: Alarm more than a
// share of Noise would explain.
type Doubt struct{ Noise, Alarm float64 }

// A Temper fits a [Rate] to one kind of refusal.
type Temper struct {
	Searching, Confirmed Doubt // before and after the capacity is confirmed
	// MaxNoise is how far Noise may rise when slowing down does not help.
	MaxNoise  float64
	MaxCruise time.Duration
}

// A Rate finds how fast an upstream accepts calls. It climbs until refusals
// outrun chance, cuts to what was delivered, cruises there, and climbs again.
// The zero value, given a Temper, is off: it only watches for refusals.
type Rate struct {
	Temper *Temper

	perSecond float64 // 0 while off
	lastSent  time.Time

	capacity  float64 // as measured at the last cut; 0 if unknown
	cruise    time.Duration
	confirmed bool

	cycle      tally   // since the last cut
	run        tally   // since excess was last zero
	excess     float64 // refusals beyond noise
	extraNoise float64
}

// A tally counts deliveries since a refusal. The upstream had nothing saved up
// at that moment, so no burst allowance inflates the result.
type tally struct {
	since     time.Time
	delivered float64
}

func (t tally) perSecond(now time.Time, atLeast time.Duration) float64 {
	return t.delivered / max(now.Sub(t.since), atLeast).Seconds()
}

// On reports whether calls are being paced.
func (r *Rate) On() bool { return r.perSecond > 0 }

// Start begins pacing from a slow rate, unless it is on already.
func (r *Rate) Start(now time.Time) {
	if !r.On() {
		*r = Rate{Temper: r.Temper, perSecond: startRate, cycle: tally{since: now}}
	}
}

// Stop ends pacing and forgets what was learned.
func (r *Rate) Stop() { *r = Rate{Temper: r.Temper} }

// Stale reports whether refusals stopped so long before now that the rate means nothing.
func (r *Rate) Stale(now time.Time) bool {
	return r.On() && now.Sub(r.cycle.since) > r.cruise+max(memory, 10*r.Gap())
}

// Confirmed reports whether the rate is steady enough to predict a wait by.
func (r *Rate) Confirmed() bool { return r.confirmed }

// Gap is the time between calls, or 0 while off.
func (r *Rate) Gap() time.Duration {
	if !r.On() {
		return 0
	}
	return time.Duration(float64(time.Second) / r.perSecond)
}

// Next is when the next call may leave.
func (r *Rate) Next() time.Time { return r.lastSent.Add(r.Gap()) }

// Send records that a call left.
func (r *Rate) Send(now time.Time) {
	if r.On() {
		r.lastSent = OnTime(now, r.Next())
	}
}

// OnTime is the time at which to count a call that was due at due.
func OnTime(now, due time.Time) time.Time {
	if now.Sub(due) > timerSlack {
		return now
	}
	return due
}

// Deliver records the success of a call that left at sent.
func (r *Rate) Deliver(sent time.Time) {
	if r.predatesCut(sent) {
		return
	}
	r.cycle.delivered++
	r.run.delivered++
	r.excess = max(r.excess-r.doubt().Noise-r.extraNoise, 0)
	if climbed := r.climbed(); r.On() && climbed > 0 {
		step := min(climbStep, r.perSecond)
		if r.capacity > 0 {
			step *= min(climbed/(easeIn*max(r.capacity, startRate)), 1)
		}
		r.perSecond = min(r.perSecond+step, float64(time.Second))
	}
}

// Refuse records the refusal of a call that left at sent.
func (r *Rate) Refuse(now, sent time.Time) {
	if r.predatesCut(sent) {
		return
	}
	if r.excess == 0 {
		r.run = tally{since: now}
	}
	doubt := r.doubt()
	if r.excess += 1 - doubt.Noise - r.extraNoise; r.excess < doubt.Alarm {
		return
	}
	if r.On() {
		r.cut(now)
		return
	}
	delivered := r.run.perSecond(now, time.Second)
	r.Start(now)
	r.perSecond = max(r.perSecond, delivered)
}

// cut slows to what the upstream has shown it can take.
func (r *Rate) cut(now time.Time) {
	// Both tallies understate: the cycle if the upstream sat idle for part of it,
	// the run because it is short.
	measured := max(r.cycle.perSecond(now, r.Gap()), r.run.perSecond(now, 100*time.Millisecond+4*r.Gap()))
	if r.climbed() > 0 {
		measured = max(measured, r.capacity) // the cruise went well
	} else if r.capacity > 0 && r.cycle.delivered > 0 {
		r.extraNoise += max(r.Temper.MaxNoise-r.doubt().Noise-r.extraNoise, 0) / 3
	}
	measured = min(measured, r.perSecond)

	switch r.confirmed = math.Abs(measured-r.capacity) < agreement*r.capacity; {
	case r.cycle.delivered == 0: // a closed door says nothing of its width
		r.capacity, r.cruise, r.perSecond = 0, 0, max(deepest*r.perSecond, floorRate)
	case r.confirmed:
		r.cruiseAt(measured, min(r.cruise*cruiseGrowth, r.Temper.MaxCruise))
	default:
		r.cruiseAt(measured, firstCruise)
	}
	r.cycle, r.excess, r.lastSent = tally{since: now}, 0, now
}

func (r *Rate) cruiseAt(capacity float64, d time.Duration) {
	r.capacity, r.cruise, r.perSecond = capacity, d, max(headroom*capacity, floorRate)
}

// climbed counts the deliveries since the cruise ended; it is negative before.
func (r *Rate) climbed() float64 { return r.cycle.delivered - r.capacity*r.cruise.Seconds() }

// predatesCut reports whether a call's fate was decided by an earlier rate.
func (r *Rate) predatesCut(sent time.Time) bool { return r.On() && sent.Before(r.cycle.since) }

func (r *Rate) doubt() Doubt {
	if r.confirmed {
		return r.Temper.Confirmed
	}
	return r.Temper.Searching
}
