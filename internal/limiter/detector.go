package limiter

import "math"

const (
	// threshold is the log-likelihood ratio at which a detector raises the alarm.
	threshold = 6
	// lossMemory is about how many calls a share rests on.
	lossMemory = 300
	// maxLoss is the most that is put down to chance.
	maxLoss = 0.4
)

// A test asks whether calls are refused at a further share, shift, beyond the
// baseline loss. It takes that to be at least minLoss.
type test struct{ minLoss, shift float64 }

var (
	// To slow calls down takes five refusals in a row, or over one in six for longer.
	sceptical = test{minLoss: 0.06, shift: 0.25}
	// Once a limit has been met, two within twenty calls show that it has been met again.
	expectant = test{minLoss: 0.002, shift: 0.1}
)

// A detector tells a limit from refusals that come by chance at any rate. It is a
// CUSUM test against the baseline loss. Only calls sent at a rate known to be
// safe can raise the baseline, so a limit never comes to pass for chance.
type detector struct {
	sum       float64
	safe, all share
	clean     int // successes in a row
}

type share struct{ refused, calls float64 }

func (s *share) add(refused float64) {
	const fade = 1 - 1.0/lossMemory
	s.refused, s.calls = s.refused*fade+refused, s.calls*fade+1
}

// value leaves out one refusal, which proves nothing, and is cautious about few calls.
func (s *share) value() float64 { return max(s.refused-1, 0) / (s.calls + 4) }

// loss is the share of calls that is refused by chance. There are few safe calls,
// so they need only bear out half of it.
func (d *detector) loss() float64 { return min(d.all.value(), 2*d.safe.value(), maxLoss) }

func (d *detector) quiet() bool { return d.sum == 0 }

func (d *detector) alarmed() bool { return d.sum >= threshold }

func (d *detector) rearm() { d.sum = 0 }

func (d *detector) refuse(t test, safe bool) {
	loss := max(d.loss(), t.minLoss)
	d.sum += math.Log(1 + (t.shift+d.loss()/2)*(1-loss)/loss)
	d.all.add(1)
	if safe && d.clean > 0 { // a run of refusals is one event
		d.safe.add(1)
	}
	d.clean = 0
	if !safe { // so that the question is put again in time
		d.safe.refused *= 1 - 1.0/(3*lossMemory)
	}
}

func (d *detector) deliver(t test, safe bool) {
	if !d.quiet() {
		d.sum = max(d.sum+math.Log(1-t.shift-d.loss()/2), 0)
	}
	d.all.add(0)
	if safe {
		d.safe.add(0)
	}
	d.clean++
}

// assume starts again from a guess at the baseline loss, which is soon outweighed.
func (d *detector) assume(loss float64) {
	const calls = 25
	guess := func(p float64) share { return share{p*(calls+4) + 1, calls} }
	*d = detector{safe: guess(loss / 2), all: guess(loss)}
}
