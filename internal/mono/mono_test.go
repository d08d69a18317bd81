package mono_test

import (
	"math"
	"math/big"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/respite/respite/internal/mono"
)

func TestNowFollowsAFakeClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, wall := mono.Now(), time.Now()
		assert.Positive(t, start, "zero means unset")
		assert.Equal(t, start, mono.Of(wall))
		time.Sleep(time.Hour)
		assert.Equal(t, time.Hour, mono.Now().Sub(start))
		assert.WithinDuration(t, wall, start.Wall(), 0)
		assert.Zero(t, mono.Time(0).Wall())
	})
}

func TestAddSaturates(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		at, d := rapid.Int64Min(0).Draw(t, "at"), rapid.Int64().Draw(t, "d")
		want := mono.Never
		if sum := new(big.Int).Add(big.NewInt(at), big.NewInt(d)); sum.IsInt64() {
			want = mono.Time(sum.Int64())
		}
		assert.Equal(t, want, mono.Time(at).Add(time.Duration(d)))
	})
}

func TestSecondsDoesNotOverflow(t *testing.T) {
	assert.Equal(t, 1001*time.Millisecond, mono.Seconds(1.001))
	for _, s := range []float64{1e10, 1e300, math.Inf(1)} {
		assert.Greater(t, mono.Seconds(s), 365*24*time.Hour, s)
	}
}

func TestSpreadCoversItsWindow(t *testing.T) {
	seen := map[time.Duration]bool{}
	for range 1000 {
		seen[mono.Spread(3)] = true
	}
	assert.Equal(t, map[time.Duration]bool{0: true, 1: true, 2: true}, seen)
	assert.Zero(t, mono.Spread(0))
	assert.Zero(t, mono.Spread(-time.Second))
}
