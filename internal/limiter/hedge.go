package limiter

import (
	"slices"
	"time"

	"github.com/respite/respite/internal/mono"
)

const (
	latencySamples = 256 // that are kept
	latencyRefresh = 32  // samples between sorts, and before the first hedge

	callsPerHedge = 10
	hedgeBurst    = 10
)

// Hedges holds one route's recent latencies, and its allowance of hedges. The zero value is ready.
type Hedges struct {
	samples  []float32 // seconds
	seen     int
	quantile time.Duration
	debt     int // calls to go until the allowance is full
}

// Record takes in a call that was answered. A quantile of 0 keeps no samples.
func (h *Hedges) Record(took time.Duration, quantile float64) {
	h.debt = max(h.debt-1, 0)
	if quantile == 0 {
		return
	}
	if len(h.samples) < latencySamples {
		h.samples = append(h.samples, 0)
	}
	h.samples[h.seen%latencySamples] = float32(took.Seconds())
	h.seen++
	if h.seen%latencyRefresh == 0 {
		sorted := slices.Sorted(slices.Values(h.samples))
		h.quantile = mono.Seconds(float64(sorted[int(quantile*float64(len(sorted)))]))
	}
}

// Quantile returns the latency at the quantile, and whether enough is known.
func (h *Hedges) Quantile() (time.Duration, bool) { return h.quantile, h.seen >= latencyRefresh }

// Allowed reports whether the allowance covers another hedge.
func (h *Hedges) Allowed() bool { return h.debt < callsPerHedge*hedgeBurst }

// Spend records that a hedge left.
func (h *Hedges) Spend() { h.debt += callsPerHedge }
