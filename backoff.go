package respite

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/respite/respite/internal/mono"
)

// longest caps every delay and hint, at a length that can be doubled without overflow.
const longest = 100 * 365 * 24 * time.Hour

// A Backoff is a curve of delays between attempts, with jitter. Unless
// [Backoff.WithJitter] says otherwise, each delay is lengthened by up to half.
// It is a value, safe for concurrent use. [WithBackoff] reports bad arguments.
type Backoff struct {
	curve  func(attempt int) time.Duration
	steps  int // of a ladder
	jitter Jitter
	err    error
}

// defaultBackoff starts short, for a stray failure, and triples, so that a few
// attempts outlast a restart.
var defaultBackoff = Ladder(50*time.Millisecond, 150*time.Millisecond, 500*time.Millisecond,
	1500*time.Millisecond, 4*time.Second, 10*time.Second)

// defaultSchedule is how long defaultBackoff lasts, before jitter.
const defaultSchedule = 16200 * time.Millisecond

// Exponential waits base, then twice as long each time, up to limit.
func Exponential(base, limit time.Duration) Backoff {
	if base <= 0 || limit < base {
		return Backoff{err: errors.New("an Exponential needs 0 < base <= limit")}
	}
	return BackoffFunc(func(attempt int) time.Duration {
		return min(saturate(float64(base)*math.Exp2(float64(attempt-1))), limit)
	})
}

// Ladder waits each step in turn. The last step repeats.
func Ladder(steps ...time.Duration) Backoff {
	if len(steps) == 0 || slices.Min(steps) < 0 {
		return Backoff{err: errors.New("a Ladder needs at least one step, and none negative")}
	}
	steps = slices.Clone(steps)
	b := BackoffFunc(func(attempt int) time.Duration { return steps[min(attempt, len(steps))-1] })
	b.steps = len(steps)
	return b
}

// Polynomial waits scale × attempt^power + offset.
func Polynomial(scale time.Duration, power float64, offset time.Duration) Backoff {
	if scale <= 0 || !finite(power) || offset < 0 {
		return Backoff{err: errors.New("a Polynomial needs scale > 0, power >= 0 and offset >= 0")}
	}
	return BackoffFunc(func(attempt int) time.Duration {
		return saturate(float64(scale)*math.Pow(float64(attempt), power) + float64(offset))
	})
}

// BackoffFunc makes a Backoff of any curve. Attempts count from 1.
func BackoffFunc(curve func(attempt int) time.Duration) Backoff {
	return Backoff{curve: curve}
}

// WithJitter returns b with another jitter.
func (b Backoff) WithJitter(j Jitter) Backoff {
	b.jitter = j
	return b
}

// Delay draws the wait after the given attempt, counted from 1.
// It is 0 for a Backoff that [WithBackoff] would reject.
func (b Backoff) Delay(attempt int) time.Duration {
	if b.check() != nil {
		return 0
	}
	d := min(max(b.curve(max(attempt, 1)), 0), longest)
	j := cmp.Or(b.jitter, defaultJitter)
	lo := saturate(float64(d)*j.loShare + float64(j.lo))
	hi := saturate(float64(d)*j.hiShare + float64(j.hi))
	return lo + Spread(hi-lo)
}

// Schedule draws the first n delays once, to be stored with a job.
// Ladder(schedule...).WithJitter(NoJitter) replays them.
func (b Backoff) Schedule(n int) []time.Duration {
	delays := make([]time.Duration, max(n, 0))
	for i := range delays {
		delays[i] = b.Delay(i + 1)
	}
	return delays
}

func (b Backoff) check() error {
	if b.err == nil && b.curve == nil {
		return errors.New("the Backoff has no curve")
	}
	return cmp.Or(b.err, b.jitter.err)
}

// A Jitter scatters delays, so that calls that failed together come back apart.
type Jitter struct {
	loShare, hiShare float64
	lo, hi           time.Duration
	err              error
}

var (
	// NoJitter leaves delays, and servers' hints, as they are.
	NoJitter = Jitter{loShare: 1, hiShare: 1}
	// FullJitter waits anything from nothing to the whole delay.
	FullJitter = Jitter{hiShare: 1}

	defaultJitter = Proportional(0.5)
)

// Proportional lengthens a delay by up to the given share of it.
func Proportional(share float64) Jitter {
	if !finite(share) {
		return Jitter{err: errors.New("a Proportional jitter needs a finite share >= 0")}
	}
	return Jitter{loShare: 1, hiShare: 1 + share}
}

// Additive lengthens a delay by between lo and hi.
func Additive(lo, hi time.Duration) Jitter {
	if lo < 0 || hi < lo {
		return Jitter{err: errors.New("an Additive jitter needs 0 <= lo <= hi")}
	}
	return Jitter{loShare: 1, hiShare: 1, lo: lo, hi: hi}
}

// Spread draws a delay in [0, window), to scatter work that is due at one moment.
func Spread(window time.Duration) time.Duration { return mono.Spread(window) }

func saturate(nanoseconds float64) time.Duration {
	return time.Duration(math.Round(max(min(nanoseconds, float64(longest)), -float64(longest))))
}

// finite reports whether x is a number from zero up, and not infinity.
func finite(x float64) bool { return x >= 0 && !math.IsInf(x, 1) }
