package limiter

import (
	"time"

	"github.com/respite/respite/internal/mono"
)

const (
	// A Budget is reviewed after this many attempts and this long, so that neither
	// bad luck nor the start of an outage spends it.
	budgetAttempts, budgetPeriod = 100, 2 * time.Second
	// failuresPerSuccess lets retries mend the loss of one backend in two.
	failuresPerSuccess = 2
	// Without retries fewer attempts fail, so it stays spent for so many periods, or until few do.
	spentPeriods = 8
)

// A Budget stops retries while so many attempts fail that they only add load.
// It is gRPC's retry throttling, counted by period. The zero value is not spent.
type Budget struct {
	since, failed       mono.Time
	successes, failures int
	spent               int // periods to go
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
	if b.successes+b.failures < budgetAttempts || now.Sub(b.since) < budgetPeriod {
		return
	}
	switch {
	case b.failures > failuresPerSuccess*b.successes:
		b.spent = spentPeriods
	case b.successes > failuresPerSuccess*b.failures:
		b.spent = 0
	}
	*b = Budget{failed: b.failed, spent: max(b.spent-1, 0)}
}

// Spent reports whether retries should stop.
func (b *Budget) Spent() bool { return b.spent > 0 }

// LastFailure is when an attempt last failed, or zero.
func (b *Budget) LastFailure() mono.Time { return b.failed }
