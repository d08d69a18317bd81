package pace_test

import (
	"flag"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
	"pgregory.net/rapid"

	"github.com/respite/respite/internal/pace"
)

var (
	epoch  = time.Unix(1e9, 0)
	temper = pace.Temper{
		Start: 10, Step: 1, EaseIn: 6 * time.Second, MaxCruise: time.Minute,
		Searching: pace.Doubt{Margin: 0.1, Alarm: 2.2}, Confirmed: pace.Doubt{Margin: 0.01, Alarm: 1.5},
	}
)

// property has a fixed seed unless -rapid.seed is given.
func property(t *testing.T, check func(*rapid.T)) {
	if !strings.Contains(strings.Join(os.Args, " "), "rapid.seed") {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
	rapid.Check(t, check)
}

// drive sends as fast as r allows, for d.
func drive(r *pace.Rate, bucket *rate.Limiter, now *time.Time, d time.Duration) (delivered, refused float64) {
	for end := now.Add(d); now.Before(end); *now = r.Next() {
		if r.Send(*now); bucket.AllowN(*now, 1) {
			r.Deliver(*now)
			delivered++
		} else {
			r.Refuse(*now, *now)
			refused++
		}
	}
	return delivered, refused
}

func TestRateFindsAnyCapacity(t *testing.T) {
	property(t, func(t *rapid.T) {
		capacity := rapid.Float64Range(1, 500).Draw(t, "capacity")
		bucket := rate.NewLimiter(rate.Limit(capacity), 2+int(capacity*rapid.Float64Range(0.25, 2).Draw(t, "burst")))
		r, now := pace.Rate{Temper: &temper}, epoch
		r.Start(now)
		delivered, refused := drive(&r, bucket, &now, 10*time.Minute)
		assert.Greater(t, delivered, 0.9*capacity*600)
		assert.Less(t, refused, 60+0.03*delivered, "finding it is a fixed cost, and keeping it a small share")
	})
}

func TestRateFollowsAChangingCapacity(t *testing.T) {
	bucket, r, now := rate.NewLimiter(100, 50), pace.Rate{Temper: &temper}, epoch
	r.Start(now)
	for _, capacity := range []float64{100, 20, 200} {
		bucket.SetLimitAt(now, rate.Limit(capacity))
		drive(&r, bucket, &now, 3*time.Minute)
		delivered, refused := drive(&r, bucket, &now, time.Minute)
		assert.Greater(t, delivered, 0.9*capacity*60)
		assert.Less(t, refused, 0.02*delivered)
	}
}

func TestRateNeverStopsOrBreaks(t *testing.T) {
	property(t, func(t *rapid.T) {
		r, now := pace.Rate{Temper: &temper}, epoch
		r.Start(now)
		for _, step := range rapid.SliceOfN(rapid.IntRange(-3000, 3000), 0, 500).Draw(t, "steps") {
			now = now.Add(time.Duration(step*step) * time.Microsecond)
			if step < 0 {
				r.Refuse(now, now)
			} else {
				r.Deliver(now)
			}
			require.Positive(t, r.Gap())
			require.LessOrEqual(t, r.Gap(), 5*time.Second)
		}
	})
}

func TestCountBelievesTheLowerOfOverlappingCalls(t *testing.T) {
	var c pace.Count
	reset := epoch.Add(10 * time.Second)
	for _, step := range []struct {
		reading pace.Reading
		free    bool
	}{
		{pace.Reading{Remaining: 0, Sent: 1, Arrived: 3}, false},
		{pace.Reading{Remaining: 1, Sent: 2, Arrived: 4}, false},
		{pace.Reading{Remaining: 1, Sent: 5, Arrived: 6}, true},
	} {
		step.reading.Reset = reset
		c.Update(epoch, step.reading)
		assert.Equal(t, step.free, c.Free())
	}
	c.Send(epoch)
	assert.False(t, c.Free(), "a call in flight counts")
	assert.Equal(t, reset, c.ProbeAt())
	assert.True(t, c.Contradicts(pace.Reading{Remaining: 1, Reset: reset}))
	assert.False(t, c.Contradicts(pace.Reading{Remaining: 1, Reset: reset.Add(time.Minute)}))
}

func TestBudgetBreaksEvenAtAThird(t *testing.T) {
	for successes, spent := range map[int]bool{1: true, 2: false} {
		var b pace.Budget
		for range 1000 {
			b.Fail()
			for range successes {
				b.Succeed()
			}
		}
		assert.Equal(t, spent, b.Spent())
	}
}
