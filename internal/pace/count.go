package pace

import "time"

const (
	// Plenty is the remaining count from which a quota is not worth following.
	Plenty = 512
	// Recheck is the longest that a server's word keeps every call back. One
	// probe then finds out whether it still holds.
	Recheck = time.Minute

	// probeLease is how long a probe has to bring a fresh count before the next goes.
	probeLease = time.Second
	// resetBlur is how far apart two reports of one reset can be: both it and
	// the server's clock come in whole seconds.
	resetBlur = 1500 * time.Millisecond
)

// A Reading is a quota as one response reported it.
type Reading struct {
	Remaining int
	Reset     time.Time
	// Sent and Arrived order the call among others, on a logical clock.
	Sent, Arrived uint64
}

// A Count follows a server's quota, less the calls in flight.
type Count struct {
	last     Reading
	inFlight int
	probeAt  time.Time
	seen     [Plenty / 64]uint64 // remaining counts reported in this window
}

// Free reports whether there is quota for one more call.
func (c *Count) Free() bool { return c.inFlight < c.last.Remaining }

// Spent reports whether only the reset can bring more.
func (c *Count) Spent() bool { return c.last.Remaining == 0 }

// Reset is when the server said that more would come.
func (c *Count) Reset() time.Time { return c.last.Reset }

// ProbeAt is when one call may go although none is free. A reset frees a whole
// window or a single call, and only the next response tells which.
func (c *Count) ProbeAt() time.Time { return c.probeAt }

// Send records that a call left. [Count.Land] must follow.
func (c *Count) Send(now time.Time) {
	if !c.Free() {
		c.planProbe(now)
	}
	c.inFlight++
}

// Land records that a call is no longer in flight.
func (c *Count) Land() { c.inFlight-- }

// Update takes in a reading. Responses overtake each other, so of two calls
// that overlapped, the lower count is believed.
func (c *Count) Update(now time.Time, r Reading) {
	newer := r.Sent >= c.last.Arrived
	if newer && r.Remaining > c.last.Remaining {
		clear(c.seen[:])
	}
	if r.Remaining < Plenty {
		c.seen[r.Remaining/64] |= 1 << (r.Remaining % 64)
	}
	if newer || r.Remaining < c.last.Remaining {
		c.last = r
		c.planProbe(now)
	}
}

// SameWindow reports whether r resets when this count does.
func (c *Count) SameWindow(r Reading) bool { return r.Reset.Sub(c.last.Reset).Abs() < resetBlur }

// Contradicts reports whether r cannot come from this counter, which within a
// window only falls and never shows a number twice.
func (c *Count) Contradicts(r Reading) bool {
	if r.Remaining == 0 || !c.SameWindow(r) {
		return false
	}
	repeated := r.Remaining < Plenty && c.seen[r.Remaining/64]&(1<<(r.Remaining%64)) != 0
	return repeated || r.Sent >= c.last.Arrived && r.Remaining >= c.last.Remaining
}

func (c *Count) planProbe(now time.Time) {
	wait := c.last.Reset.Sub(now)
	if wait <= 0 {
		wait = probeLease
	}
	c.probeAt = now.Add(min(wait, Recheck))
}
