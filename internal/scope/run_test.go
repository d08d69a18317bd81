package scope_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/respite/respite/internal/mono"
	"github.com/respite/respite/internal/scope"
)

const start = mono.Time(time.Hour)

func TestARunCountsEachCallOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var run scope.Run
		failedAt, children := map[int]mono.Time{}, map[uint64]bool{}
		spread := rapid.IntRange(1, 3).Draw(t, "children")
		for i, call := range rapid.SliceOfN(rapid.IntRange(0, 2*scope.StopRun), 10, 40).Draw(t, "calls") {
			now, child := start+mono.Time(i), uint64(call%spread)
			run.Add(now, scope.Failure{Child: child, Before: failedAt[call]})
			failedAt[call], children[child] = now, true

			long := len(failedAt) >= scope.StopRun
			require.Equal(t, long, run.Stops(scope.Resource))
			require.Equal(t, long && len(children) > 1, run.Stops(scope.Route))
			require.True(t, run.Implicates(child))
			require.Equal(t, len(children) > 1, run.Implicates(99))
			require.Equal(t, start, run.Began())
			require.Equal(t, now, run.Last())
		}
	})
}

func TestAFailureBeforeTheRunCountsAgain(t *testing.T) {
	var run scope.Run
	assert.False(t, run.Implicates(0))
	for range scope.StopRun {
		run.Add(start, scope.Failure{Before: start - 1})
	}
	assert.True(t, run.Stops(scope.Resource))
}

func TestHintsShortenTheRun(t *testing.T) {
	var calls, retries scope.Run
	retries.Add(start, scope.Failure{Hint: time.Second})
	for i := range uint64(scope.StopRun / 2) {
		calls.Add(start, scope.Failure{Hint: time.Second, Child: i})
		retries.Add(start, scope.Failure{Hint: time.Second, Child: i, Before: start})
		if i == 1 {
			assert.False(t, calls.Stops(scope.HeldRoute), "two locked records")
		}
	}
	assert.True(t, calls.Stops(scope.HeldRoute))
	assert.False(t, retries.Stops(scope.HeldRoute))
}

func TestARunKeepsTheHintThatEndsFirst(t *testing.T) {
	var run scope.Run
	for _, hint := range []time.Duration{time.Hour, time.Second, 0, time.Minute} {
		run.Add(start, scope.Failure{Hint: hint})
	}
	assert.Equal(t, time.Second, run.Hint(start))
	later := start.Add(2 * time.Second)
	assert.Zero(t, run.Hint(later))
	run.Add(later, scope.Failure{Hint: time.Minute})
	assert.Equal(t, time.Minute, run.Hint(later))
}

func TestARunIsLiveOrSilentOnlyIfEveryFailureWas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var run scope.Run
		live := true
		silences := rapid.SliceOfN(rapid.SampledFrom([]time.Duration{0, time.Second, 5 * time.Second}), 1, 4).Draw(t, "silences")
		for _, silence := range silences {
			f := scope.Failure{Silence: silence, Live: rapid.Bool().Draw(t, "live")}
			run.Add(start, f)
			live = live && f.Live
		}
		longest := slices.Max(silences)
		assert.Equal(t, live, run.Live())
		assert.Equal(t, slices.Min(silences) > 0, run.Outwaits(3*longest+time.Second))
		assert.False(t, run.Outwaits(longest+longest/4))
	})
}
