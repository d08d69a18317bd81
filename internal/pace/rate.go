// Package pace holds the arithmetic of slowing down. Its types are plain values
// that take the time as an argument, and know nothing of HTTP or locks.
package pace

import "time"

const (
	floorRate = 0.2 // so that even a closed door is tried every five seconds

	headroom = 0.97 // share of the measured capacity to cruise at
	deepest  = 0.5  // share of the rate that is left after a cycle with no delivery

	// A measure between these shares of the last one confirms it. Any higher, and
	// there may be more to find.
	agreeBelow, agreeAbove = 0.85, 1.05

	firstCruise  = time.Second
	cruiseGrowth = 10 // each confirmation multiplies the cruise by this

	// chanceAlarm times the share that fails by chance raises the alarm, since
	// chance comes in clumps. Above a share of quiet, it could fake a confirmation.
	chanceAlarm, quiet = 20, 0.04

	// timerSlack is how much of a late wake-up is made good, so that coarse
	// timers do not cap the rate.
	timerSlack = 5 * time.Millisecond
	// memory is how long a rate outlives its cruise without being cut again.
	memory = 10 * time.Second
)

// A Doubt is how many refusals it takes to blame the rate: Alarm more than
// chance, and a further share of Margin, would explain.
type Doubt struct{ Margin, Alarm float64 }

// A Temper fits a [Rate] to one kind of refusal.
type Temper struct {
	Start float64 // calls a second, while nothing is known
	// Step is what one success adds to the rate. At 1.4 that doubles it every
	// half second, but only as fast as successes come back.
	Step float64
	// EaseIn is how long a climb from a known capacity takes to reach full steps,
	// so that it overshoots by little.
	EaseIn time.Duration

	Searching, Confirmed Doubt // before and after the capacity is confirmed
	MaxCruise            time.Duration
}

// A Rate finds how fast an upstream accepts calls. It climbs until refusals
// outrun chance, cuts to what was delivered, cruises there, and climbs again.
// The zero value, given a Temper, is off: it only watches for refusals.
type Rate struct {
	Temper *Temper

	perSecond float64 // 0 while off
	lastSent  time.Time

	capacity  float64 // as measured at the last cut; 0 if unknown
	wasted    float64 // the share of it that chance takes
	proven    float64 // deliveries a second in the best cycle
	cruise    time.Duration
	confirmed bool

	cycle   tally   // since the last cut
	run     tally   // since excess was last zero
	excess  float64 // refusals beyond chance and the margin
	refused bool    // the latest call was
	chance  chance
}

// A tally counts outcomes since a refusal. The upstream had nothing saved up at
// that moment, so no burst allowance inflates the result.
type tally struct {
	since              time.Time
	delivered, refused float64
}

func (t tally) perSecond(now time.Time, atLeast time.Duration) float64 {
	return t.delivered / max(now.Sub(t.since), atLeast).Seconds()
}

// On reports whether calls are being paced.
func (r *Rate) On() bool { return r.perSecond > 0 }

// Start begins pacing from a slow rate, unless it is on already.
func (r *Rate) Start(now time.Time) {
	if !r.On() {
		*r = Rate{Temper: r.Temper, perSecond: r.Temper.Start, cycle: tally{since: now}, chance: r.chance}
	}
}

// Off returns a Rate that is off, and knows only what r knows of chance.
func (r *Rate) Off() Rate { return Rate{Temper: r.Temper, chance: r.chance} }

// Search forgets the capacity, and climbs from the present rate.
func (r *Rate) Search() { r.capacity, r.cruise, r.confirmed = 0, 0, false }

// Measured reports whether the rate has met the upstream's capacity.
func (r *Rate) Measured() bool { return r.capacity > 0 }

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
	r.cycle.delivered, r.run.delivered, r.refused = r.cycle.delivered+1, r.run.delivered+1, false
	if r.excess = max(r.excess-r.doubt().Margin, 0); r.excess == 0 {
		r.chance.blame(r.run)
		r.run = tally{}
	}
	if climbed := r.climbed(); r.On() && climbed > 0 {
		step := min(r.Temper.Step, r.perSecond)
		if r.Measured() {
			step *= min(climbed/(r.Temper.EaseIn.Seconds()*max(r.capacity, r.Temper.Start)), 1)
		}
		r.perSecond = min(r.perSecond+step, float64(time.Second))
	}
}

// Refuse records the refusal of a call that left at sent.
func (r *Rate) Refuse(now, sent time.Time) {
	if r.predatesCut(sent) {
		return
	}
	if r.On() && !r.refused && r.perSecond <= r.proven && r.chance.excuse() {
		r.Search()
	}
	if r.excess == 0 {
		r.run = tally{since: now}
	}
	r.cycle.refused, r.run.refused, r.refused = r.cycle.refused+1, r.run.refused+1, true
	doubt := r.doubt()
	switch r.excess += 1 - doubt.Margin; {
	case r.excess < doubt.Alarm:
	case r.On():
		r.cut(now)
	default:
		delivered := r.run.perSecond(now, time.Second)
		r.Start(now)
		r.perSecond = max(r.perSecond, delivered)
	}
}

// cut slows to what the upstream has shown it can take.
func (r *Rate) cut(now time.Time) {
	r.reviewChance(now)
	measured := r.measure(now)
	switch r.confirmed = r.chance.share() < quiet && agreeBelow*r.capacity < measured && measured < agreeAbove*r.capacity; {
	case r.cycle.delivered == 0: // a closed door says nothing of its width
		r.capacity, r.cruise, r.perSecond = 0, 0, max(deepest*r.perSecond, floorRate)
	case r.confirmed:
		r.cruiseAt(measured, min(r.cruise*cruiseGrowth, r.Temper.MaxCruise))
	default:
		r.cruiseAt(measured, firstCruise)
	}
	r.cycle, r.run, r.excess, r.lastSent = tally{since: now}, tally{}, 0, now
}

// reviewChance keeps a mild overload from passing for chance. The first climb,
// far below the capacity, gave the fairest estimate.
func (r *Rate) reviewChance(now time.Time) {
	if share := r.chance.share(); r.proven == 0 || share < r.wasted {
		r.wasted = share
	}
	delivered := r.cycle.perSecond(now.Add(r.Gap()), r.Gap())
	// An alarm despite a raised estimate, far above what got through: the limit is real.
	if r.chance.share() > r.wasted+quiet && r.cycle.delivered > 0 && r.perSecond > 2*delivered {
		r.chance.assume(r.wasted)
		r.proven = 0
	}
	r.proven = max(r.proven, delivered)
}

// measure is the capacity. Each tally understates it: the cycle if the upstream
// sat idle for part of it, the run because it is short.
func (r *Rate) measure(now time.Time) float64 {
	delivered := max(r.cycle.perSecond(now, r.Gap()), r.run.perSecond(now, 100*time.Millisecond+4*r.Gap()))
	if r.climbed() > 0 { // the cruise was seen through, so what it delivered counts too
		share := r.cycle.delivered / (r.cycle.delivered + r.cycle.refused - r.run.refused)
		delivered = max(delivered, r.capacity*min(share, 1-r.wasted))
	}
	return min(delivered/(1-r.wasted), r.perSecond)
}

func (r *Rate) cruiseAt(capacity float64, d time.Duration) {
	r.capacity, r.cruise, r.perSecond = capacity, d, max(headroom*capacity, floorRate)
}

// climbed counts the deliveries since the cruise ended; it is negative before.
func (r *Rate) climbed() float64 { return r.cycle.delivered - r.capacity*r.cruise.Seconds() }

// predatesCut reports whether a call's fate was decided by an earlier rate.
func (r *Rate) predatesCut(sent time.Time) bool { return r.On() && sent.Before(r.cycle.since) }

// doubt grows with chance, and includes it in the margin.
func (r *Rate) doubt() Doubt {
	d, chance := r.Temper.Searching, r.chance.share()
	if r.confirmed {
		d = r.Temper.Confirmed
	}
	return Doubt{Margin: chance + d.Margin*(1-chance), Alarm: d.Alarm + chanceAlarm*chance}
}
