package respite

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/respite/respite/internal/pace"
)

// BreakerSettings adjust the circuits, for [WithBreaker]. Zero fields keep their defaults.
type BreakerSettings struct {
	// ReadyToTrip says after each failure whether to open. Counts start at an
	// origin's first failure. It runs under a lock, and must not use the
	// transport. The default wants a run of failures, eight or more, that is too
	// long for the upstream's failure rate so far to explain.
	ReadyToTrip func(gobreaker.Counts) bool
	// Interval clears the counts that often. By default only closing does, or
	// five minutes without a failure.
	Interval time.Duration
	// MaxProbeGap is the average time between probes in a long outage. The
	// default is four seconds.
	MaxProbeGap time.Duration
}

const (
	minRun, maxRun = 8, 100 // failures in a row that open a circuit
	falseTrip      = 1e-6   // the chance of such a run in an upstream that is only sick

	minProbeGap = 100 * time.Millisecond
	probeGrowth = 4               // the gap is the outage's age over this
	probeJitter = 8               // and varies either way by the gap over this
	probeLease  = 3 * time.Second // after which a silent probe is not waited for
	// lastChance is how long before the ride-out ends its last probe leaves.
	lastChance = 250 * time.Millisecond

	// falseAlarm is the age under which an outage was more likely a burst of overload.
	falseAlarm = 500 * time.Millisecond
)

// A routeSet holds a few routes. Once full, it stands for all of them.
type routeSet []uint64

const maxRouteSet = 8

func (s routeSet) has(route uint64) bool { return len(s) == maxRouteSet || slices.Contains(s, route) }

func (s *routeSet) add(route uint64) {
	if !s.has(route) {
		*s = append(*s, route)
	}
}

// A circuit decides with gobreaker when to open. It times its own probes,
// because gobreaker's open period is fixed and a hung probe would wedge it.
type circuit struct {
	config   *config
	breaker  *gobreaker.CircuitBreaker[struct{}] // made at the first failure
	suspects routeSet                            // the routes in the current run of failures
	changed  uint64                              // when it last opened or closed, on shared.clock
	closedAt time.Time
	leastRun uint32 // of failures to open it; doubles with each false alarm

	openedAt  time.Time // zero while closed
	nextProbe time.Time

	probe      uint64    // the ticket of the latest
	probeRoute uint64    // and its route
	leaseEnd   time.Time // zero once it has ended
	overdue    bool      // it is the first in so long that the outage may be long over
	contested  bool      // another route has asked since
}

var errFailed = errors.New("failed")

func (c *circuit) open() bool { return !c.openedAt.IsZero() }

// looksDead tells dead from sick: the sicker an upstream has been, the longer a run it takes.
func (c *circuit) looksDead(n gobreaker.Counts) bool {
	earlier, successes := float64(n.TotalFailures-n.ConsecutiveFailures), float64(n.TotalSuccesses)
	successRate := (successes + 7) / (earlier + successes + 8)       // 7 in 8, until more is known
	run := math.Log(falseTrip) / math.Log(1-successRate*successRate) // squared, since failures come in clumps
	return float64(n.ConsecutiveFailures) >= min(max(run, minRun, float64(c.leastRun)), maxRun)
}

func (c *circuit) close(now time.Time, tick uint64) {
	var leastRun uint32
	if now.Sub(c.openedAt) < falseAlarm {
		leastRun = min(2*max(c.leastRun, minRun), maxRun)
	}
	*c = circuit{config: c.config, changed: tick, closedAt: now, leastRun: leastRun}
}

// record takes in anything but the success that closes the circuit.
func (c *circuit) record(r *report) {
	if r.Health != Failing {
		if c.suspects = c.suspects[:0]; c.breaker != nil {
			c.count(nil)
		}
		return
	}
	c.suspects.add(r.route)
	if !c.open() {
		if c.count(errFailed); c.breaker.State() != gobreaker.StateOpen {
			return
		}
		c.trip(r.now, r.arrived)
	}
	c.planProbe(r.now, r.Wait)
}

// count tells gobreaker of a call only once it has ended, so slow ones count too.
func (c *circuit) count(result error) {
	if c.breaker == nil {
		s := gobreaker.Settings{ReadyToTrip: c.config.breaker.ReadyToTrip, Interval: c.config.breaker.Interval}
		if s.ReadyToTrip == nil {
			s.ReadyToTrip = c.looksDead
		}
		c.breaker = gobreaker.NewCircuitBreaker[struct{}](s)
	}
	_, _ = c.breaker.Execute(func() (struct{}, error) { return struct{}{}, result })
}

func (c *circuit) trip(since time.Time, tick uint64) {
	c.openedAt, c.changed, c.breaker = since, tick, nil
}

// isStranger reports whether nothing yet says that this route is down. One broken
// route or account must not fail the others, so a stranger may probe at once.
func (c *circuit) isStranger(route uint64) bool { return !c.suspects.has(route) }

func (c *circuit) probeGap(now time.Time) time.Duration {
	return min(max(now.Sub(c.openedAt)/probeGrowth, minProbeGap), c.config.breaker.MaxProbeGap)
}

func (c *circuit) planProbe(now time.Time, hint time.Duration) {
	gap := c.probeGap(now)
	c.nextProbe = now.Add(gap - gap/probeJitter + Spread(2*gap/probeJitter))
	if last := c.openedAt.Add(c.config.rideOut - lastChance); last.Sub(now) > lastChance {
		c.nextProbe = sooner(c.nextProbe, last.Add(-Spread(lastChance/4)))
	}
	hint = min(hint, pace.Recheck)
	c.nextProbe = later(c.nextProbe, now.Add(hint+Spread(hint/probeJitter)))
}

// opening says when a request may be the probe, and how long it may wait for another's.
func (c *circuit) opening(now time.Time, p plea) opening {
	o := opening{reason: ReasonCircuitOpen, at: c.leaseEnd, lastCall: c.openedAt.Add(p.rideOut)}
	probing, stranger := c.leaseEnd.After(now), c.isStranger(p.route)
	if stranger || probing && c.overdue {
		o.lastCall = later(o.lastCall, p.since.Add(p.rideOut))
	}
	if stranger || probing {
		return o
	}
	o.at, o.notBefore = c.nextProbe, c.nextProbe
	// A busy route that stays broken must not be the probe every time.
	if p.route != c.probeRoute {
		c.contested = true
	} else if c.contested && now.After(o.lastCall) {
		o.at = o.at.Add(c.probeGap(now) / 4)
	}
	return o
}

func (c *circuit) startProbe(now time.Time, ticket, route uint64) {
	c.probe, c.probeRoute, c.contested = ticket, route, false
	c.overdue = now.Sub(later(c.nextProbe, c.leaseEnd)) > c.config.breaker.MaxProbeGap
	c.leaseEnd = now.Add(max(probeLease, c.probeGap(now)))
}

func (c *circuit) endProbe(ticket uint64) {
	if c.probe == ticket {
		c.leaseEnd = time.Time{}
	}
}
