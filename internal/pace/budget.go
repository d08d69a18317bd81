package pace

const (
	// budgetSlack is how many failures in a row are retried before the budget
	// objects. A circuit opens well within it, so an outage is not cut short.
	budgetSlack = 50
	// budgetRefund is what a success pays back of one failure. The budget so
	// holds while under a third of calls fail, and runs out when more do.
	budgetRefund = 0.5
)

// A Budget says whether retries are helping, or feeding an overload.
// The zero value is full.
type Budget struct{ debt float64 }

// Fail records a failure. Debt runs on past the slack, so that a lucky success
// in an overload does not buy a retry.
func (b *Budget) Fail() { b.debt = min(b.debt+1, 2*budgetSlack) }

// Succeed records a success.
func (b *Budget) Succeed() { b.debt = max(b.debt-budgetRefund, 0) }

// Spent reports whether retries should stop.
func (b *Budget) Spent() bool { return b.debt > budgetSlack }
