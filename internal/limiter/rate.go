package limiter

import (
	"math"
	"time"

	"github.com/respite/respite/internal/mono"
)

// A phase is what a rate is doing.
type phase uint8

const (
	off       phase = iota // only watching for refusals
	slowStart              // growing exponentially, with the capacity unknown
	recovery               // after an alarm: halving until a call gets through
	cruise                 // on a CUBIC curve, which is flat around the capacity
)

const (
	// startRate, in calls a second, is where a slow start begins if nothing is known.
	startRate = 15
	// minRate, in calls a second, still tries a closed window every five seconds.
	minRate = 0.2
	// rampStep is the most that one success adds to a ramp, in calls a second. It
	// doubles in half a second at best, which a server that has just started can follow.
	rampStep = 1.4

	// dip is the share below the capacity at which a cruise begins.
	dip = 0.05
	// A cruise takes between so many calls to regain the capacity, the more the
	// better that was measured. It meets the limit after twice that.
	minPlateau, maxPlateau = 10, 400
	// plateauTrips keeps the curve flat for some round trips, so that news of the
	// limit comes back before it is overshot by much.
	plateauTrips = 4

	// chancy is the baseline loss from which refusals are known to come by chance.
	chancy = 0.05
	// Twice the share seen is then assumed, up to chanceLoss. It is generous, because
	// cutting on would end at minRate.
	chanceLoss = 0.35

	// A refusal below this share of a rate that has been delivered is not the
	// rate's doing, unless cleanCalls successes in a row have shown that the limit fell.
	innocentShare, cleanCalls = 0.8, 15

	// A rate ends when it has delayed none of so many calls, or none for so long.
	calmCalls, calmTime = 50, 10 * time.Second
)

// A rate finds how fast an upstream accepts calls. It climbs until refusals
// outrun chance, and then cuts to what was delivered. The zero value is off.
type rate struct {
	phase     phase
	perSecond float64
	pacer     Pacer
	detector  detector
	ramp      bool // it follows an outage, so it climbs gently

	capacity float64 // in calls a second; 0 if it has not been measured
	measured float64 // the latest capacity, even if a slow start has followed
	doubtful bool    // it is the first, and rests on one short gap between spells of refusals
	plateau  float64 // calls from the start of the cruise until it is at the capacity
	proven   float64 // a rate that has surely been delivered of late
	ceiling  float64 // the rate at the last alarm
	shut     bool    // the last alarm was a long spell of refusals
	alarmed  phase   // the phase at the last alarm

	cycle, run tally // since the last recovery, and since the alarm's first refusal

	sent, changed, delayed uint64 // calls so far, at the last change of rate, and when one last waited
	delayedAt              mono.Time
}

// A tally counts deliveries since a moment when the upstream had nothing saved
// up, so that no burst allowance inflates the result.
type tally struct {
	since     mono.Time
	delivered float64
}

func (t tally) perSecond(now mono.Time) float64 {
	return t.delivered / max(now.Sub(t.since), time.Microsecond).Seconds()
}

func (r *rate) gap() time.Duration {
	if r.phase == off {
		return 0
	}
	return mono.Seconds(1 / r.perSecond)
}

// send records that a call left, and returns its number.
func (r *rate) send(now mono.Time, inFlight int, waited bool) uint64 {
	r.sent++
	if waited {
		r.needed(now)
	}
	unneeded := r.sent-r.delayed > uint64(calmCalls+2*inFlight) && r.phase != recovery
	idle := !waited && now.Sub(max(r.pacer.last, r.delayedAt)) > calmTime
	if unneeded || idle || now.Sub(r.delayedAt) > max(calmTime, calmCalls*r.gap()) {
		r.phase, r.capacity, r.measured, r.proven = off, 0, 0, 0
	}
	r.pacer.Send(now, r.gap(), waited)
	r.pacer.last = min(r.pacer.last, now) // a call that jumped its turn leaves no debt
	return r.sent
}

func (r *rate) needed(now mono.Time) { r.delayed, r.delayedAt = r.sent, now }

// predatesChange reports whether a call's fate was decided by an earlier rate.
func (r *rate) predatesChange(call uint64) bool { return r.phase != off && call <= r.changed }

// progress is -1 at the start of a cruise, and 0 at the capacity. Where calls
// fail by chance, a few more refusals cost little, so it moves faster.
func (r *rate) progress() float64 {
	return r.cycle.delivered*(1+10*r.detector.loss())/r.plateau - 1
}

// test returns what to look for, and whether the rate is safely under the capacity.
func (r *rate) test() (t test, safe bool) {
	if r.phase == cruise {
		return expectant, r.progress() < -0.5 && r.perSecond <= r.proven
	}
	return sceptical, false
}

func (r *rate) deliver(now mono.Time, call uint64, inFlight int) {
	r.cycle.delivered++
	r.run.delivered++
	if r.predatesChange(call) {
		return
	}
	r.detector.deliver(r.test())
	switch r.phase {
	case recovery:
		r.recover(now, inFlight)
	case slowStart:
		r.climb(math.Inf(1), inFlight)
	case cruise:
		if r.detector.clean == cleanCalls {
			r.proven = min(r.proven, r.capacity)
		}
		x := r.progress()
		if x > 2 { // 40% over the capacity, which is no guide any more
			x = math.Inf(1)
		}
		r.climb(r.capacity*(1+dip*x*x*x), inFlight)
	}
}

// climb raises the rate, by at most a factor of e in each round trip and a few calls more.
func (r *rate) climb(to float64, inFlight int) {
	step := r.perSecond / float64(minPlateau+inFlight)
	if r.ramp {
		step = min(r.perSecond/(3*minPlateau), rampStep)
	}
	to = min(to, r.perSecond+step)
	r.perSecond = min(max(to, minRate), float64(time.Second))
}

func (r *rate) change(to phase, perSecond float64) {
	r.phase, r.changed, r.perSecond = to, r.sent, max(perSecond, minRate)
	if to == slowStart {
		r.capacity = 0
	}
}

// refuse records a refusal. Goodput is an upper bound on the recent deliveries a second.
func (r *rate) refuse(now mono.Time, call uint64, goodput float64, hinted bool) {
	if r.predatesChange(call) {
		return
	}
	if r.phase == recovery {
		r.change(recovery, r.perSecond/2)
		return
	}
	if r.detector.quiet() {
		r.run = tally{since: now}
	}
	wasChancy := r.detector.loss() >= chancy
	r.detector.refuse(r.test())
	// Where refusals have been rare, one at a low rate means that the limit has fallen.
	innocent := r.perSecond < innocentShare*r.proven && r.detector.all.value() >= chancy
	switch {
	case r.phase == cruise && (!wasChancy && r.detector.loss() >= chancy || innocent):
		r.detector.assume(min(2*r.detector.all.value(), chanceLoss))
		r.change(slowStart, max(r.ceiling, r.proven)) // slowing down was no cure, so it is undone
		r.proven = 0
	case r.phase == off && r.run.delivered == 0 && r.detector.sum < 2*threshold:
		// An unbroken run may be an outage, which a stop will explain.
	case r.detector.alarmed(), hinted && r.phase == cruise && !wasChancy: // a hold may spare it a second refusal
		r.alarm(now, goodput)
	case wasChancy && r.detector.sum < threshold/2:
		r.pacer.Refund(r.gap()) // so that the rate is one of deliveries
	}
}

// alarm slows down until a fresh call shows that the upstream accepts some again.
func (r *rate) alarm(now mono.Time, goodput float64) {
	r.detector.rearm()
	r.needed(now)
	r.alarmed, r.ceiling = r.phase, r.perSecond
	if r.phase == off {
		r.ceiling = max(goodput, startRate)
		r.change(recovery, r.ceiling)
	} else {
		r.change(recovery, min(r.perSecond, max(r.cycle.perSecond(now), min(goodput, r.perSecond/2))))
	}
}

// recover measures the capacity. Each tally understates it: the cycle if the
// upstream sat idle for part of it, and the run if a fixed window stayed shut.
func (r *rate) recover(now mono.Time, inFlight int) {
	best, run := r.cycle, r.run
	r.cycle = tally{since: now}
	r.needed(now)

	// One spell of refusals may be a hiccup. Only one that recurs is a fixed window.
	window := best.since != 0 && now.Sub(run.since) > now.Sub(best.since)/4
	recurs := r.shut
	r.shut = window
	switch {
	case r.alarmed == off && !window:
		r.change(slowStart, r.ceiling)
		return
	case window && !recurs && best.perSecond(now) < innocentShare*r.proven:
		r.change(slowStart, r.proven)
		return
	}
	if sure := (tally{run.since, run.delivered - math.Sqrt(run.delivered)}); sure.perSecond(now) > best.perSecond(now) {
		best = run
	}
	r.capacity = max(min(best.perSecond(now), r.ceiling), minRate)
	r.proven = max(r.proven, r.capacity*(1-1/max(best.delivered, 1)))
	r.measured, r.doubtful = r.capacity, r.measured == 0 && window && best.delivered < minPlateau
	evidence := best.delivered
	if window {
		evidence /= 2 // one window shows whether it holds
	} else if r.alarmed == cruise { // the further it climbed, the less its average says
		share := r.capacity / r.ceiling
		evidence *= share * share * share
	}
	r.plateau = max(min(2*evidence, maxPlateau), minPlateau, plateauTrips*float64(inFlight))
	r.change(cruise, r.capacity*(1-dip))
}
