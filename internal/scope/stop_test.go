package scope_test

import (
	"testing"
	"time"

	"github.com/sony/gobreaker/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/respite/respite/internal/mono"
	"github.com/respite/respite/internal/scope"
)

var probing = scope.Probing{MaxGap: 10 * time.Second, RideOut: 16 * time.Second}

// stop began at start, after ten attempts.
func stop(held bool, hint time.Duration) *scope.Stop {
	s := scope.NewStop(held, start, 10)
	s.Plan(start, hint, probing)
	return s
}

func TestProbesThinOutWithAge(t *testing.T) {
	s := stop(false, 0)
	assert.False(t, s.Confirmed())
	var probes []time.Duration
	for now := start; now < start.Add(10*time.Minute); {
		gap := s.NextProbe().Sub(now)
		require.Positive(t, gap)
		require.Less(t, gap, min(now.Sub(start)/2+time.Second/2, probing.MaxGap*5/4))
		now = s.NextProbe()
		s.Confirm(now, 0, probing)
		probes = append(probes, now.Sub(start))
		require.Less(t, len(probes), 120)
	}
	assert.True(t, s.Confirmed())

	var last time.Duration
	for _, at := range probes {
		if at < probing.RideOut {
			last = at
		}
	}
	assert.InDelta(t, probing.RideOut, last, float64(150*time.Millisecond), "one leaves just before callers give up")
}

func TestProcessesDrawDifferentProbeTimes(t *testing.T) {
	for _, hint := range []time.Duration{0, 5 * time.Second} {
		times := map[mono.Time]bool{}
		for range 20 {
			next := stop(false, hint).NextProbe()
			require.GreaterOrEqual(t, next, start.Add(hint))
			times[next] = true
		}
		assert.Greater(t, len(times), 10)
	}
}

func TestALongHintIsCheckedAgain(t *testing.T) {
	assert.Equal(t, start.Add(5*time.Second), stop(true, 5*time.Second).NextProbe())
	for _, held := range []bool{false, true} {
		s := stop(held, time.Hour)
		assert.Equal(t, start.Add(time.Hour), s.HintEnd())
		assert.GreaterOrEqual(t, s.NextProbe(), start.Add(scope.Recheck))
		assert.Less(t, s.NextProbe(), start.Add(2*scope.Recheck))
	}
	const year = 365 * 24 * time.Hour
	assert.Less(t, stop(true, year).HintEnd(), start.Add(year/12))
}

func TestOneProbeAtATime(t *testing.T) {
	s := stop(false, 0)
	now := s.NextProbe()
	assert.Equal(t, gobreaker.StateOpen, s.State(now))
	s.StartProbe(now, 11, probing)
	assert.Equal(t, gobreaker.StateHalfOpen, s.State(now))

	lapse := s.NextProbe()
	require.Greater(t, lapse, now)
	assert.True(t, s.Probing(lapse-1))
	assert.False(t, s.Probing(lapse), "a probe that hangs is replaced")

	s.StartProbe(lapse, 12, probing)
	s.EndProbe(11)
	assert.True(t, s.Probing(lapse), "the old probe does not end the new")
	s.EndProbe(12)
	assert.LessOrEqual(t, s.NextProbe(), lapse)
}

func TestOnlyALaterSuccessEndsAStatedStop(t *testing.T) {
	s := stop(true, time.Minute)
	assert.True(t, s.Predates(10))
	assert.False(t, s.Predates(11))
	assert.True(t, s.EndedBy(10))
	assert.False(t, s.Settled(start, time.Second), "an earlier attempt may yet succeed")
	assert.True(t, s.Settled(start.Add(time.Second), time.Second))

	require.True(t, s.Extend(start, 5*time.Second, 20))
	assert.False(t, s.EndedBy(20))
	assert.True(t, s.EndedBy(21))
	assert.True(t, s.Settled(start, time.Second))

	assert.False(t, s.Extend(start, time.Second, 30))
	assert.Equal(t, start.Add(5*time.Second), s.NextProbe())
	assert.True(t, s.Extend(start, 9*time.Second, 30))
	assert.Equal(t, start.Add(9*time.Second), s.NextProbe())

	s.StartProbe(s.NextProbe(), 31, probing)
	assert.False(t, s.Settled(s.NextProbe()-1, time.Second))
}

func TestLasting(t *testing.T) {
	assert.False(t, stop(false, 0).Lasting(start))
	assert.True(t, stop(false, 0).Lasting(start.Add(5*time.Second)))
	assert.True(t, stop(false, time.Second).Lasting(start))
}

func TestRideOutEnd(t *testing.T) {
	end := start.Add(probing.RideOut)
	probeAt := func(planned, now mono.Time) *scope.Stop {
		s := stop(false, 0)
		s.Confirm(planned, 0, probing)
		s.StartProbe(now, 11, probing)
		return s
	}
	assert.Equal(t, end, stop(false, 0).RideOutEnd(end-1, end-1, probing.RideOut), "it counts from the stop")

	last := probeAt(end.Add(-time.Second), end-1)
	assert.Equal(t, last.NextProbe(), last.RideOutEnd(end, start, probing.RideOut), "the last probe is waited for")

	late := start.Add(time.Minute)
	assert.Equal(t, end, probeAt(late.Add(-probing.MaxGap), late).RideOutEnd(late, late, probing.RideOut), "later ones are not")

	overdue := probeAt(start, late)
	assert.Equal(t, late.Add(probing.RideOut), overdue.RideOutEnd(late, late, probing.RideOut), "unless it has been idle")
	assert.Equal(t, start, overdue.RideOutEnd(late, late, 0))
}
