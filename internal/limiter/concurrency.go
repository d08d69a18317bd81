package limiter

import "slices"

const (
	// A cap holds from this many strikes: refusals at a level that has not succeeded.
	strikesToCap = 2
	// Each strike doubles the successes between tries at one call more, up to 128.
	maxStrikes = 7
	// maxLevel is the highest cap that can be learned. It bounds the cost of a call.
	maxLevel = 256
	// levelMemory is for how many successes, at least, a level counts as accepted.
	levelMemory = 128
)

// A concurrency finds how many calls an upstream accepts at once. A call's level
// is how many were in flight when it left, itself included, less any that were refused.
type concurrency struct {
	inFlight int
	flights  []flight // in order of leaving

	accepted, latest int // the highest level that has lately succeeded, and the same since it was renewed
	successes        int
	struckAt         int    // successes at the last strike
	struck           uint64 // calls sent by then
	strikes          int
	extra            int // calls beyond accepted that may try
}

type flight struct {
	call  uint64
	level int
	test  bool // it is one of the extra calls
}

func (c *concurrency) capped() bool { return c.strikes >= strikesToCap }

func (c *concurrency) confirmed() bool { return c.strikes >= 2*strikesToCap }

func (c *concurrency) full() bool { return c.capped() && c.inFlight >= c.accepted+c.extra }

func (c *concurrency) send(call uint64) {
	c.inFlight++
	if c.inFlight <= maxLevel {
		c.flights = append(c.flights, flight{call, c.inFlight, c.capped() && c.inFlight > c.accepted})
	}
}

// land returns the call's flight, or a zero one, and how many are still ahead of it.
func (c *concurrency) land(call uint64, refused bool) (f flight, ahead int) {
	if call != 0 {
		c.inFlight--
	}
	ahead = slices.IndexFunc(c.flights, func(f flight) bool { return f.call == call })
	if ahead < 0 {
		return flight{}, 0
	}
	f = c.flights[ahead]
	c.flights = slices.Delete(c.flights, ahead, ahead+1)
	for i := ahead; refused && i < len(c.flights); i++ {
		c.flights[i].level--
	}
	return f, ahead
}

func (c *concurrency) deliver(call uint64) {
	f, ahead := c.land(call, false)
	level := f.level - ahead // those may yet be refused
	raised := f.test && level > c.accepted
	c.successes++
	c.accepted, c.latest = max(c.accepted, level), max(c.latest, level)
	switch {
	case !c.capped() && c.successes%levelMemory == 0:
		c.accepted, c.latest = c.latest, 0
	case !c.capped():
	case c.extra > c.accepted:
		c.strikes, c.extra = 0, 0
	case raised, c.extra > 1:
		c.extra++ // the limit has risen, so the cap doubles each round trip
	case c.successes-c.struckAt >= 1<<c.strikes:
		c.extra = 1
	}
}

// refuse reports whether the cap explains the refusal.
func (c *concurrency) refuse(call, sent uint64, mayCap bool) (explained bool) {
	f, _ := c.land(call, true)
	if !mayCap || c.accepted == 0 || f.level <= c.accepted {
		c.strikes = max(c.strikes-1, 0)
		return false
	}
	if call > c.struck && c.successes > c.struckAt { // a round trip, or a run of refusals, is one event
		c.strikes, c.struck = min(c.strikes+1, maxStrikes), sent
	}
	c.struckAt, c.extra = c.successes, 0
	return f.test || c.confirmed()
}
