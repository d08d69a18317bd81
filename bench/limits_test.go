package bench

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestRefusalsCostCapacity(t *testing.T) {
	room := capacity(100)
	room.refusalCost = 0.25
	served := 0
	for at := time.Duration(0); at < 100*time.Second; at += time.Second / 150 {
		if !room.refuses(at) {
			served++
		}
	}
	assert.InDelta(t, 8333, served, 50) // served + (15,000 - served)/4 = 10,000
}

func TestFragileCountsAnySecond(t *testing.T) {
	server := &fragile{limit: 2}
	for _, step := range []struct {
		ms      time.Duration
		refused bool
	}{{0, false}, {900, false}, {1100, false}, {1200, true}, {31_199, true}, {31_200, false}} {
		assert.Equal(t, step.refused, server.refuses(step.ms*time.Millisecond), "at %d ms", step.ms)
	}
	assert.EqualValues(t, 1, server.collapses)
}

func TestWindowHeaders(t *testing.T) {
	type step struct {
		second                       time.Duration
		remaining, reset, retryAfter string
	}
	for rolling, steps := range map[bool][]step{
		false: {{0, "1", "1007", ""}, {2, "0", "1007", ""}, {3, "0", "1007", "3"}, {6, "1", "1017", ""}},
		true:  {{0, "1", "1011", ""}, {2, "0", "1011", ""}, {6, "0", "1011", "4"}, {10, "0", "1013", ""}},
	} {
		w := &window{start: time.UnixMilli(1_000_500), limit: 2, length: 10 * time.Second, phase: 4 * time.Second, rolling: rolling}
		for _, want := range steps {
			h := http.Header{}
			status := w.rule(nil, want.second*time.Second, h)
			got := step{want.second, h.Get("X-RateLimit-Remaining"), h.Get("X-RateLimit-Reset"), h.Get("Retry-After")}
			assert.Equal(t, want, got, "rolling: %t", rolling)
			assert.Equal(t, want.retryAfter != "", status == http.StatusTooManyRequests)
		}
	}
}
