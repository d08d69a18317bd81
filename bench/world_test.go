package bench

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryClientMeetsTheSameWorld(t *testing.T) {
	w, err := findWorld("uneven-routes/0", 1)
	require.NoError(t, err)
	first, targets := w.run(t, bare)
	assert.Empty(t, missed(targets), "a healthy server needs no library")
	for _, c := range clients {
		s, _ := w.run(t, c)
		assert.Equal(t, first.drawn, s.drawn, c.name)
		assert.Len(t, s.flows[0].calls, len(first.flows[0].calls), c.name)
	}
}

func TestSizesAreLogUniform(t *testing.T) {
	var values []float64
	for index := range 1000 {
		z := sizes{world: world{index: index}}
		values = append(values, z.number("rate", 1, 100))
	}
	assert.InEpsilon(t, 10, percentile(values, 50), 0.2)
	assert.GreaterOrEqual(t, values[0], 1.0)
	assert.Less(t, values[len(values)-1], 100.0)
}

func TestRecordsHaveTheirOwnPaths(t *testing.T) {
	const records = 10_000
	for _, s := range []shape{numeric, uuid, slug, nested} {
		paths := map[string]bool{}
		for n := range records {
			paths[s.path(contacts, n)] = true
		}
		assert.Equal(t, records, len(paths), s)
	}
}

func TestFailingFastIsNotSpeed(t *testing.T) {
	cs := calls{{start: time.Second, end: time.Second}, {start: 2 * time.Second, end: 5 * time.Second, ok: true}}
	assert.Equal(t, 3.0, cs.timeToEnd(100))
	assert.Equal(t, math.Inf(1), cs.timeToSucceed(100))
	assert.Equal(t, math.Inf(1), cs.done())
	assert.Equal(t, 1.0, cs.trafficLostSince(0))
}
