package limiter

import (
	"time"

	"github.com/respite/respite/internal/mono"
)

const (
	// A Budget is reviewed after this many attempts and this long, so that neither
	// bad luck nor the start of an outage spends it.
	budgetAttempts, budgetPeriod = 50, 2 * time.Second
	// failuresPerSuccess lets retries mend the loss of one backend in two.
	failuresPerSuccess = 2
)

// A Budget stops retries while so many attempts fail that they only add load.
// It is gRPC's retry throttling, counted by period. The zero value is not spent.
type Budget struct {
	since, failed       mono.Time
	successes, failures int
	spent               bool
}

// Record takes in the result of an attempt.
func (b *Budget) Record(now mono.Time, failed bool) {
	if b.since == 0 {
		b.since = now
	}
	if failed {
		b.failures++
		b.failed = now
	} else {
		b.successes++
	}
	if b.successes+b.failures >= budgetAttempts && now.Sub(b.since) >= budgetPeriod {
		*b = Budget{failed: b.failed, spent: b.failures > failuresPerSuccess*b.successes}
	}
}

// Spent reports whether retries should stop.
func (b *Budget) Spent() bool { return b.spent }

// LastFailure is when an attempt last failed, or zero.
func (b *Budget) LastFailure() mono.Time { return b.failed }
