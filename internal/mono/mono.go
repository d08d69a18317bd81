// Package mono is a monotonic clock whose times are integers, so that min, max
// and < work on them. Reading it costs half as much as time.Now.
package mono

import (
	"math"
	"math/rand/v2"
	"time"
)

// A Time is an instant. The zero value is before any that Now returns.
type Time int64

// Never is after any other Time.
const Never Time = math.MaxInt64

// epoch is placed so that a test's fake clock, which starts in 2000, is positive too.
var epoch = time.Now()

const atEpoch = Time(60 * 365 * 24 * time.Hour)

// Now returns the current time.
func Now() Time { return atEpoch.Add(time.Since(epoch)) }

// Of converts t.
func Of(t time.Time) Time { return atEpoch.Add(t.Sub(epoch)) }

// Wall converts t to a time of day. Zero stays zero.
func (t Time) Wall() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.Now().Add(t.Sub(Now()))
}

// Add returns t+d, or Never if that would overflow.
func (t Time) Add(d time.Duration) Time {
	if d > 0 && t > Never-Time(d) {
		return Never
	}
	return t + Time(d)
}

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// Seconds converts a number of seconds, up to a century.
func Seconds(s float64) time.Duration {
	const century = 100 * 365 * 24 * 3600
	return time.Duration(math.Round(min(s, century) * float64(time.Second)))
}

// Spread draws a delay in [0, window), or 0 if there is no window.
func Spread(window time.Duration) time.Duration {
	if window <= 0 {
		return 0
	}
	return rand.N(window)
}
