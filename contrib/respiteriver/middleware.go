package respiteriver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/respite/respite"
)

// defaultRetryFor outlasts a daily quota and a long weekend.
const defaultRetryFor = 7 * 24 * time.Hour

var (
	// defaultBackoff makes River's 25 attempts last about half a day. The
	// transport's own, made for a caller who waits, would spend them in minutes.
	defaultBackoff = respite.Exponential(100*time.Millisecond, time.Hour)

	// yieldBackoff takes the transport's backoff out of the way of a job's
	// ladder. Unlike replaying the ladder there, it leaves hints jittered.
	yieldBackoff = respite.WithBackoff(respite.Ladder(50 * time.Millisecond))
)

// Middleware runs each job under [respite.NoWait], and then acts on what became
// of its calls, whether or not the worker saw or returned their errors.
//
// A job whose call may succeed later is snoozed. If a request was sent and
// failed, that counts towards the job's MaxAttempts; being turned away does not.
// A job is cancelled if running it again could repeat a write, if its time is
// up, or if its last call failed for good and the worker returned an error.
//
// A worker's own snooze, cancel or panic is left alone, and so is its error if
// no call failed. The zero value is ready for use.
type Middleware struct {
	river.MiddlewareDefaults

	// Backoff is the least wait after a failed attempt, for jobs with no ladder of
	// their own. Pass a [respite.Backoff]'s Delay method. The default doubles from
	// 100 ms to an hour.
	Backoff func(attempt int) time.Duration

	// RetryFor is how long a job may go on being put off, beyond the length of its
	// own ladder, unless it has a [Plan.RetryUntil]. The default is seven days.
	RetryFor time.Duration

	// SafeToRerun declares [Plan.SafeToRerun] for every job.
	SafeToRerun bool
}

var _ rivertype.WorkerMiddleware = (*Middleware)(nil)

// Work implements [rivertype.WorkerMiddleware].
func (m *Middleware) Work(ctx context.Context, job *rivertype.JobRow, work func(context.Context) error) error {
	if m.RetryFor < 0 {
		return fmt.Errorf("respiteriver: job not run: Middleware.RetryFor is negative: %v", m.RetryFor)
	}
	rec, err := readRecord(job.Metadata)
	if err != nil {
		// River keeps the job and retries it, perhaps on a newer release.
		return fmt.Errorf("respiteriver: job not run: %w", err)
	}
	if !rec.WaitingSince.IsZero() {
		// The spell of waiting ends with this run, however that ends, unless putOff renews it.
		if err := rec.save(ctx, time.Time{}); err != nil {
			return err
		}
		if !rec.RetryUntil.IsZero() && time.Now().After(rec.RetryUntil) {
			return river.JobCancel(fmt.Errorf("respiteriver: the retry-until time, %s, passed in the queue", stamp(rec.RetryUntil)))
		}
	}

	callCtx, release := respite.NoWait(ctx, job.Attempt)
	if len(rec.LadderMS) > 0 {
		callCtx = respite.Override(callCtx, yieldBackoff)
	}
	err = work(callCtx)

	result := release.Result()
	switch {
	case errors.Is(err, &river.JobSnoozeError{}), errors.Is(err, &river.JobCancelError{}):
		return err
	case result.Fate == respite.FateUnknown:
		return river.JobCancel(explain(result, err, "a write may have been carried out, so the job will not run again; "+
			"check the upstream before you retry it, or make such writes safe with an Idempotency-Key header or respite.Idempotent"))
	case result.Fate == respite.FateLater:
		return m.putOff(ctx, job, rec, result, err)
	case result.Fate == respite.FatePermanent && err != nil:
		return river.JobCancel(explain(result, err, "trying again would not help"))
	}
	return err
}

// putOff snoozes a job whose call may succeed later, unless something forbids another run.
func (m *Middleware) putOff(ctx context.Context, job *rivertype.JobRow, rec record, result respite.Result, cause error) error {
	if result.Wrote && !rec.SafeToRerun && !m.SafeToRerun {
		return river.JobCancel(explain(result, cause, "another run would repeat a write that has succeeded; "+
			"give each write its own job, make it idempotent, or set SafeToRerun if the job skips what it has done"))
	}
	spent := result.Spent && ctx.Err() == nil // as in River, a shutdown costs no attempt
	wait := result.After
	if spent {
		if job.Attempt >= job.MaxAttempts {
			return explain(result, cause, fmt.Sprintf("attempt %d was the last", job.Attempt)) // River discards it
		}
		wait = max(wait, m.backoff(rec, job.Attempt))
	}

	now := time.Now()
	since := cmp.Or(rec.WaitingSince, now)
	until := cmp.Or(rec.RetryUntil, since.Add(rec.ladderLength()).Add(cmp.Or(m.RetryFor, defaultRetryFor)))
	if next := now.Add(wait); next.After(until) {
		return river.JobCancel(explain(result, cause,
			fmt.Sprintf("the next run, at %s, would pass the retry-until time, %s", stamp(next), stamp(until))))
	}
	if !isObject(job.Metadata) {
		return explain(result, cause, "the job's metadata is not a JSON object, so nothing could bound its snoozing")
	}
	if err := rec.save(ctx, since); err != nil {
		return errors.Join(err, cause)
	}
	if spent {
		// Only a snooze lets a middleware choose the time, and River stores it with
		// this row's attempt less one. This keeps the attempt on River's own count.
		job.Attempt++
	}
	return river.JobSnooze(wait)
}

func (m *Middleware) backoff(rec record, attempt int) time.Duration {
	switch {
	case len(rec.LadderMS) > 0:
		return rec.step(attempt)
	case m.Backoff != nil:
		return m.Backoff(attempt)
	}
	return defaultBackoff.Delay(attempt)
}

// explain says why a job goes no further. The worker's error, cause, may be nil.
func explain(result respite.Result, cause error, why string) error {
	text := fmt.Sprintf("respiteriver: a call failed (%s): %s", result.Reason, why)
	if cause == nil {
		return errors.New(text)
	}
	return fmt.Errorf("%s: %w", text, cause)
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
