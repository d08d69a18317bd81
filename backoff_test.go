package respite_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/respite/respite"
)

func seconds(n ...time.Duration) []time.Duration {
	for i := range n {
		n[i] *= time.Second
	}
	return n
}

func TestCurves(t *testing.T) {
	for _, c := range []struct {
		backoff respite.Backoff
		want    []time.Duration
	}{
		{respite.Exponential(time.Second, 5*time.Second), seconds(1, 2, 4, 5, 5)},
		{respite.Ladder(seconds(1, 0, 30)...), seconds(1, 0, 30, 30)},
		{respite.Polynomial(time.Second, 4, 15*time.Second), seconds(16, 31, 96, 271)},
		{respite.Polynomial(10*time.Second, 2, 0), seconds(10, 40, 90)},
		{respite.BackoffFunc(func(n int) time.Duration { return time.Duration(2-n) * time.Second }), seconds(1, 0, 0)},
	} {
		assert.Equal(t, c.want, c.backoff.WithJitter(respite.NoJitter).Schedule(len(c.want)))
	}
	assert.Empty(t, respite.Ladder(time.Second).Schedule(-1))
}

func TestNoAttemptNumberOverflows(t *testing.T) {
	for _, attempt := range []int{35, 64, 10_000, math.MaxInt} {
		between(t, time.Minute, 90*time.Second, respite.Exponential(time.Second, time.Minute).Delay(attempt))
		assert.Greater(t, respite.Polynomial(time.Hour, 9, time.Hour).Delay(attempt), 24*time.Hour)
		assert.Positive(t, respite.Ladder(math.MaxInt64).WithJitter(respite.Additive(0, math.MaxInt64)).Delay(attempt))
	}
	between(t, time.Second, 1500*ms, respite.Ladder(time.Second, time.Hour).Delay(math.MinInt))
}

func TestJitterFillsItsRange(t *testing.T) {
	ten := respite.Ladder(10 * time.Second)
	spread := respite.BackoffFunc(func(int) time.Duration { return respite.Spread(time.Minute) })
	for _, c := range []struct {
		backoff respite.Backoff
		lo, hi  time.Duration
	}{
		{ten, 10 * time.Second, 15 * time.Second},
		{ten.WithJitter(respite.Proportional(0.1)), 10 * time.Second, 11 * time.Second},
		{ten.WithJitter(respite.Additive(time.Second, 30*time.Second)), 11 * time.Second, 40 * time.Second},
		{ten.WithJitter(respite.FullJitter), 0, 10 * time.Second},
		{spread.WithJitter(respite.NoJitter), 0, time.Minute},
	} {
		draws, edge := c.backoff.Schedule(2000), (c.hi-c.lo)/20
		between(t, c.lo, c.lo+edge, slices.Min(draws))
		between(t, c.hi-edge, c.hi, slices.Max(draws))
	}
	assert.Zero(t, respite.Spread(-time.Second))
}
