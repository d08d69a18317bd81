package respiteriver_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"
	"github.com/sony/gobreaker/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/respite/respite"
	"github.com/respite/respite/contrib/respiteriver"
	"github.com/respite/respite/respitetest"
)

const (
	get, post = http.MethodGet, http.MethodPost

	completed = rivertype.JobStateCompleted
	cancelled = rivertype.JobStateCancelled
	discarded = rivertype.JobStateDiscarded

	day = 24 * time.Hour
)

var (
	defaults   = &respiteriver.Middleware{Logger: silent}
	rerunnable = &respiteriver.Middleware{SafeToRerun: true}
	errFlat    = errors.New("sdk: something went wrong")
)

func exactly(steps ...time.Duration) respite.Backoff {
	return respite.Ladder(steps...).WithJitter(respite.NoJitter)
}

func throttled(wait time.Duration) sdk {
	return newSDK(respitetest.Sequence(respitetest.RetryAfter(http.StatusTooManyRequests, wait)))
}

// failing answers 500 to everything, and never turns a call away.
func failing(opts ...respite.Option) sdk {
	return newSDK(respitetest.Statuses(500), append(opts, respite.Without(respite.Circuit))...)
}

func TestWaits(t *testing.T) {
	t.Parallel()
	onEachDatabase(t, map[string]func(*testing.T, queue){
		"a hint is obeyed whatever the worker returns": func(t *testing.T, q queue) {
			for _, result := range []error{nil, errFlat} {
				q(t, defaults, nil)(throttled(day).calls(result, post)).assertSnoozed(t, 1, day, day*3/2+time.Second)
			}
		},
		"the transport's backoff follows the attempts, and the last discards": func(t *testing.T, q queue) {
			crm := failing(respite.WithBackoff(exactly(time.Minute, time.Hour)))
			run := q(t, defaults, &river.InsertOpts{MaxAttempts: 3})
			run(crm.calls(nil, get)).assertSnoozed(t, 1, time.Minute, time.Minute)
			run(crm.calls(nil, get)).assertSnoozed(t, 2, time.Hour, time.Hour)
			run(crm.calls(errFlat, get)).assertEnded(t, discarded, "attempt 3 was the last", errFlat.Error())
			assert.Equal(t, 3, crm.Count())
		},
		"the attempts last as long as under River alone": func(t *testing.T, q queue) {
			for _, attempts := range []int{2, 3, 10, river.MaxAttemptsDefault} {
				run, crm := q(t, &respiteriver.Middleware{RetryFor: 100 * day}, &river.InsertOpts{MaxAttempts: attempts}), failing()
				var ours, rivers time.Duration
				for n := 1; n < attempts; n++ {
					r := run(crm.calls(nil, get))
					ours += r.ScheduledAt.Sub(r.before)
					rivers += time.Duration(n*n*n*n) * 1100 * time.Millisecond
				}
				run(crm.calls(nil, get)).assertEnded(t, discarded)
				assert.GreaterOrEqual(t, ours, rivers)
				assert.Less(t, ours, 3*rivers)
			}
		},
		"the default backoff stops short of the retry-until time": func(t *testing.T, q queue) {
			run := q(t, &respiteriver.Middleware{RetryFor: time.Minute}, &river.InsertOpts{MaxAttempts: 5})
			for range 3 {
				run(failing().calls(nil, get))
			}
			run(failing().calls(nil, get)).assertSnoozed(t, 4, 30*time.Second, time.Minute)
		},
		"the middleware's backoff is a floor": func(t *testing.T, q queue) {
			run := q(t, &respiteriver.Middleware{Backoff: exactly(time.Hour).Delay}, nil)
			run(failing().calls(nil, get)).assertSnoozed(t, 1, time.Hour, time.Hour)
			run(throttled(day).calls(nil, get)).assertSnoozed(t, 2, day, 2*day)
		},
		"a job's ladder replaces both backoffs, but not a hint": func(t *testing.T, q queue) {
			crm := failing(respite.WithBackoff(exactly(day)))
			run := q(t, &respiteriver.Middleware{Backoff: exactly(day).Delay},
				planned(t, respiteriver.Plan{Backoff: exactly(time.Second, time.Minute), Steps: 2}, nil))
			run(crm.calls(nil, get)).assertSnoozed(t, 1, time.Second, time.Second)
			run(crm.calls(nil, get)).assertSnoozed(t, 2, time.Minute, time.Minute)
			run(crm.calls(nil, get)).assertSnoozed(t, 3, time.Minute, time.Minute)
			run(throttled(time.Hour).calls(nil, get)).assertSnoozed(t, 4, time.Hour, 2*time.Hour)
		},
		"an open circuit spends no attempt, not even the last": func(t *testing.T, q queue) {
			run := q(t, defaults, &river.InsertOpts{MaxAttempts: 1})
			// The hint keeps the next probe away for the length of the test.
			crm := newSDK(respitetest.Sequence(respitetest.RetryAfter(503, time.Minute)), respite.Without(respite.Holds),
				respite.WithBreaker(respite.BreakerSettings{ReadyToTrip: func(gobreaker.Counts) bool { return true }}))
			ctx, _ := respite.NoWait(t.Context(), 1)
			require.NoError(t, crm.calls(nil, get)(ctx))
			for range 3 {
				run(crm.calls(errFlat, get)).assertSnoozed(t, 0, time.Second, 2*time.Minute)
			}
			assert.Equal(t, 1, crm.Count())
			run(newSDK(respitetest.Statuses(200)).calls(nil, get)).assertEnded(t, completed)
		},
	})
}

func TestEndings(t *testing.T) {
	t.Parallel()
	onEachDatabase(t, map[string]func(*testing.T, queue){
		"a write of unknown outcome parks the job, unless declared safe": func(t *testing.T, q queue) {
			for _, result := range []error{nil, errFlat} {
				lost := func() work { return newSDK(respitetest.Sequence(respitetest.Reply{Drop: true})).calls(result, post) }
				q(t, defaults, nil)(lost()).assertParked(t, "may have been carried out")
				q(t, rerunnable, nil)(lost()).assertSnoozed(t, 1, 0, time.Second)
				q(t, defaults, nil)(func(ctx context.Context) error { return lost()(respite.Idempotent(ctx)) }).assertSnoozed(t, 1, 0, time.Second)
			}
		},
		"a permanent failure is left to the worker and River": func(t *testing.T, q queue) {
			q(t, defaults, nil)(newSDK(respitetest.Statuses(404)).calls(nil, get)).assertEnded(t, completed)
			run, crm := q(t, defaults, nil), newSDK(respitetest.Statuses(401, 201))
			run(crm.calls(errFlat, post)).assertLeftToRiver(t)
			run(crm.calls(nil, post)).assertEnded(t, completed)
		},
		"a write that succeeded parks a job that must run again, unless declared safe": func(t *testing.T, q queue) {
			halfDone := func(status int) work { return newSDK(respitetest.Statuses(201, status)).calls(errFlat, post, get) }
			q(t, defaults, nil)(halfDone(500)).assertParked(t, "repeat a write")
			q(t, defaults, nil)(halfDone(401)).assertParked(t, "repeat a write")
			q(t, rerunnable, nil)(halfDone(401)).assertLeftToRiver(t)
			q(t, rerunnable, nil)(halfDone(500)).assertSnoozed(t, 1, 0, time.Second)
			q(t, defaults, planned(t, respiteriver.Plan{SafeToRerun: true}, nil))(halfDone(500)).assertSnoozed(t, 1, 0, time.Second)
		},
		"no snooze passes the retry-until time": func(t *testing.T, q queue) {
			q(t, defaults, nil)(throttled(8*day).calls(nil, get)).assertEnded(t, cancelled, "retry-until")
			q(t, &respiteriver.Middleware{RetryFor: time.Minute}, nil)(throttled(time.Hour).calls(nil, get)).assertEnded(t, cancelled, "retry-until")
			soon := planned(t, respiteriver.Plan{RetryUntil: time.Now().Add(time.Hour)}, nil)
			q(t, defaults, soon)(throttled(day).calls(nil, get)).assertEnded(t, cancelled, "retry-until")
			late := planned(t, respiteriver.Plan{RetryUntil: time.Now().Add(30 * day)}, nil)
			q(t, defaults, late)(throttled(8*day).calls(nil, get)).assertSnoozed(t, 1, 8*day, 13*day)
		},
		"the default does not cut a ladder short": func(t *testing.T, q queue) {
			opts := planned(t, respiteriver.Plan{Backoff: exactly(10 * day), Steps: 1}, nil)
			q(t, defaults, opts)(failing().calls(nil, get)).assertSnoozed(t, 1, 10*day, 10*day)
		},
		"a job only ever turned away ends too, and starts afresh if retried": func(t *testing.T, q queue) {
			crm := throttled(time.Hour)
			q(t, defaults, nil)(crm.calls(nil, get)) // sets the hold
			run := q(t, defaults, stored(`{"respite":{"v":1,"waiting_since":"2001-02-03T04:05:06Z"}}`))
			run(crm.calls(nil, get)).assertEnded(t, cancelled, "retry-until time, 2001-02-10T04:05:06Z")
			run(crm.calls(nil, get)).assertSnoozed(t, 1, time.Second, 2*time.Hour)
			assert.Equal(t, 1, crm.Count())
		},
		"a retry picked up too late does not run": func(t *testing.T, q queue) {
			crm := newSDK(respitetest.Statuses(200))
			run := q(t, defaults, stored(`{"respite":{"v":1,"retry_until":"2001-02-04T00:00:00Z","waiting_since":"2001-02-03T00:00:00Z"}}`))
			run(crm.calls(nil, get)).assertEnded(t, cancelled, "passed in the queue")
			assert.Zero(t, crm.Count())
			run(crm.calls(nil, get)).assertEnded(t, completed) // as when retried by hand
		},
		"a negative RetryFor is an error": func(t *testing.T, q queue) {
			crm := failing()
			q(t, &respiteriver.Middleware{RetryFor: -1}, &river.InsertOpts{MaxAttempts: 1})(crm.calls(nil, get)).assertEnded(t, discarded, "RetryFor")
			assert.Zero(t, crm.Count())
		},
	})
}

func TestWorkersOwnOutcomes(t *testing.T) {
	t.Parallel()
	same := func(w work) func(*testing.T, queue) {
		return func(t *testing.T, q queue) {
			want, got := q(t, nil, nil)(w), q(t, defaults, nil)(w)
			assert.Equal(t, want.kind, got.kind)
			assert.Equal(t, want.State, got.State)
			assert.Equal(t, want.Attempt, got.Attempt)
			assert.WithinDuration(t, want.ScheduledAt, got.ScheduledAt, time.Minute)
			assert.NotContains(t, string(got.Metadata), "respite")
			require.Len(t, got.Errors, len(want.Errors))
			for i := range want.Errors {
				assert.Equal(t, want.Errors[i].Error, got.Errors[i].Error)
			}
		}
	}
	healthy, sick := newSDK(respitetest.Statuses(200)), failing(respite.WithMaxAttempts(1))
	onEachDatabase(t, map[string]func(*testing.T, queue){
		"success with no call":   same(healthy.calls(nil)),
		"error with no call":     same(healthy.calls(errFlat)),
		"success after a write":  same(healthy.calls(nil, post)),
		"error after a write":    same(healthy.calls(errFlat, post)),
		"snooze after a failure": same(sick.calls(river.JobSnooze(30*day), get)),
		"cancel after a failure": same(sick.calls(river.JobCancel(errFlat), get)),
		"panic after a failure":  same(func(ctx context.Context) error { panic(sick.calls(errFlat, get)(ctx)) }),
	})
}

func TestShutdown(t *testing.T) {
	t.Parallel()
	for method, want := range map[string]struct {
		state    rivertype.JobState
		attempts int
	}{
		get:  {rivertype.JobStateAvailable, 0},
		post: {rivertype.JobStateScheduled, 0}, // parked
	} {
		t.Run(method, func(t *testing.T) {
			crm := newSDK(respitetest.Sequence(respitetest.Hang))
			config := newConfig(new(atomic.Int64))
			river.AddWorker(config.Workers, river.WorkFunc(func(ctx context.Context, _ *river.Job[choreArgs]) error {
				return crm.calls(nil, method)(ctx)
			}))
			client := start(t, newSQLite(t), config)
			inserted, err := client.Insert(t.Context(), choreArgs{}, &river.InsertOpts{MaxAttempts: 1})
			require.NoError(t, err)
			await(t, "the call is under way", func() bool { return crm.Count() == 1 })
			require.NoError(t, client.StopAndCancel(t.Context()))

			job, err := client.JobGet(t.Context(), inserted.Job.ID)
			require.NoError(t, err)
			assert.Equal(t, want.state, job.State)
			assert.Equal(t, want.attempts, job.Attempt)
		})
	}
}
