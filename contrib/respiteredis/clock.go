package respiteredis

import "time"

// A clock is a reading of Redis's time of day, the only one that a fleet uses.
// The process's monotonic clock carries it forward. Redis read it somewhere
// between asked and answered, so senders use the latest that it can be and
// hearers the earliest: the error never shortens a hold.
type clock struct {
	ms              int64 // since 1970, rounded down
	asked, answered time.Time
}

func (c *clock) earliest(t time.Time) int64 { return c.ms + t.Sub(c.answered).Milliseconds() }

func (c *clock) latest(t time.Time) int64 { return c.ms + 1 + ceilMillis(t.Sub(c.asked)) }

func ceilMillis(d time.Duration) int64 {
	if d%time.Millisecond > 0 {
		return d.Milliseconds() + 1
	}
	return d.Milliseconds()
}

func millis(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }
