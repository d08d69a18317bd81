package limiter

import (
	"time"

	"github.com/respite/respite/internal/mono"
)

// A Meter follows how quickly an upstream answers, and how often. The zero value is ready.
type Meter struct {
	mean, deviation time.Duration

	second          mono.Time // when the current one began
	current, former int       // answers in it, and in the one before
}

// Record takes in an answer.
func (m *Meter) Record(now mono.Time, took time.Duration) {
	if m.mean == 0 {
		m.mean = took
	}
	// These are the gains of TCP's round-trip estimator, RFC 6298.
	m.deviation += ((took - m.mean).Abs() - m.deviation) / 4
	m.mean += (took - m.mean) / 8

	if age := now.Sub(m.second); age >= time.Second {
		m.former = int(float64(m.current) / age.Seconds())
		m.second, m.current = now, 0
	}
	m.current++
}

// Usual is a time within which nearly all answers come, or 0 if none has.
func (m *Meter) Usual() time.Duration { return m.mean + 4*m.deviation }

// Goodput is the recent answers a second.
func (m *Meter) Goodput() float64 { return float64(max(m.current, m.former)) }
