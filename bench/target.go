package bench

import (
	"fmt"
	"slices"
	"time"
)

// A target is a figure from a run, and the bound that it must keep.
type target struct {
	name          string
	figure, bound float64
	unit          string
	floor         bool // the bound is the least allowed, not the most
}

func atMost(name string, figure, bound float64, unit string) target {
	return target{name, figure, bound, unit, false}
}

func atLeast(name string, figure, bound float64, unit string) target {
	return target{name, figure, bound, unit, true}
}

func (t target) met() bool { return t.asGoodAs(t.bound) }

func (t target) asGoodAs(figure float64) bool {
	if t.floor {
		return t.figure >= figure
	}
	return t.figure <= figure
}

// of names the calls that the target is about.
func (t target) of(who string) target {
	t.name = who + " " + t.name
	return t
}

func (t target) format(figure float64) string { return formatNumber(figure) + t.unit }

func (t target) relation() string {
	if t.floor {
		return "≥"
	}
	return "≤"
}

func (t target) String() string {
	return fmt.Sprintf("%s %s (want %s %s)", t.name, t.format(t.figure), t.relation(), t.format(t.bound))
}

func missed(targets []target) []target { return slices.DeleteFunc(slices.Clone(targets), target.met) }

func percent(part, whole float64) float64 { return 100 * part / max(whole, 1) }

func noneLost(cs calls) target { return atMost("lost", cs.lost(), 0, "") }

func lostAtMost(cs calls, bound float64) target {
	return atMost("lost", percent(cs.lost(), cs.count()), bound, "%")
}

// unslowed requires a percentile to be about that of a single attempt, which
// takes 1.5 rtt at most.
func unslowed(cs calls, p float64, rtt time.Duration) target {
	return atMost(fmt.Sprintf("p%.0f", p), cs.timeToSucceed(p)/rtt.Seconds(), 1.6, " rtt")
}

// unharmed requires that healthy calls did not notice the trouble beside them.
func unharmed(healthy calls, rtt time.Duration) []target {
	return []target{noneLost(healthy).of("healthy"), unslowed(healthy, 90, rtt).of("healthy")}
}

// doneWithin bounds the time of a batch as a multiple of its ideal, in seconds.
func doneWithin(batch calls, ideal, bound float64) target {
	return atMost("time", batch.done()/ideal, bound, "× ideal")
}

// servedAtLeast bounds the successes in p as a share of what rate allows. A
// backlog that drains afterwards does not count.
func servedAtLeast(cs calls, p period, rate, bound float64) target {
	return atLeast("served", percent(cs.servedIn(p).count(), rate*p.seconds()), bound, "%")
}
