package respiteriver

import (
	"math"
	"time"

	"github.com/respite/respite"
)

const firstWait = 100 * time.Millisecond

// doubling is the least that a job waits by default. The transport's own
// backoff, made for a caller who waits, would spend its attempts in minutes.
var doubling = respite.Exponential(firstWait, time.Hour)

// defaultBackoff starts quicker than River's retry policy, but grows so that a
// job's last attempt comes no sooner than it would under River alone.
func defaultBackoff(attempt, maxAttempts int) time.Duration {
	// River waits n⁴ seconds after attempt n, and up to a tenth more. This is their sum.
	n := float64(maxAttempts - 1)
	total := 1.1 * n * (n + 1) * (2*n + 1) * (3*n*n + 3*n - 1) / 30

	share := 1.0
	if n > 1 {
		share = float64(attempt-1) / (n - 1)
	}
	seconds := firstWait.Seconds() * math.Pow(total/firstWait.Seconds(), share)
	wait := time.Duration(min(seconds, maxStep.Seconds()) * float64(time.Second))
	return max(wait+respite.Spread(wait/4), doubling.Delay(attempt))
}
