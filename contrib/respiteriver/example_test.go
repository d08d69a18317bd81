package respiteriver_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/respite/respite"
	"github.com/respite/respite/contrib/respiteriver"
	"github.com/respite/respite/respitetest"
)

func ExamplePlan() {
	plan := respiteriver.Plan{Backoff: respite.Ladder(time.Minute, time.Hour).WithJitter(respite.NoJitter), Steps: 2}
	opts, err := plan.InsertOpts(nil)
	if err != nil {
		panic(err)
	}
	fmt.Println(string(opts.Metadata))
	// Output: {"respite":{"v":1,"ladder_ms":[60000,3600000]}}
}

// An otherJob stands for a job of any queue.
type otherJob struct {
	Attempts, MaxAttempts int
	RetryUntil            time.Time
	Run                   func(context.Context) error
}

func (j *otherJob) Requeue(after time.Duration, spent bool) error {
	fmt.Println("requeued after", after, "with an attempt spent:", spent)
	return nil
}

func (j *otherJob) Bury(reason respite.Reason, err error) error {
	return errors.Join(errors.New(string(reason)), err)
}

func (j *otherJob) Park(reason respite.Reason, err error) error {
	fmt.Println("parked:", reason, err)
	return nil
}

func handle(ctx context.Context, job *otherJob) error {
	ctx, release := respite.NoWait(ctx, job.Attempts+1)
	err := job.Run(ctx)
	r := release.Result()
	failed := r.Fate == respite.FateLater || r.Fate == respite.FatePermanent && err != nil
	switch {
	case r.Fate == respite.FateUnknown, failed && r.Wrote:
		return job.Park(r.Reason, err) // another run could repeat a write
	case r.Fate != respite.FateLater:
		return err
	case time.Until(job.RetryUntil) < r.After, r.Spent && job.Attempts+1 >= job.MaxAttempts:
		return job.Bury(r.Reason, err)
	}
	return job.Requeue(r.After, r.Spent) // add to Attempts only if Spent
}

// Any other queue needs only handle. This job's SDK passes no context, and hides failures.
func Example_otherQueue() {
	crm := respitetest.New(respitetest.Statuses(http.StatusBadGateway))
	transport := respite.MustNew(crm, respite.WithBackoff(respite.Ladder(time.Minute).WithJitter(respite.NoJitter)))
	job := &otherJob{MaxAttempts: 5, RetryUntil: time.Now().Add(time.Hour), Run: func(ctx context.Context) error {
		client := &http.Client{Transport: transport.Bind(func() context.Context { return ctx })}
		if resp, err := client.Get("http://crm.test/contacts"); err == nil {
			resp.Body.Close()
		}
		return nil
	}}
	fmt.Println(handle(context.Background(), job))
	// Output:
	// requeued after 1m0s with an attempt spent: true
	// <nil>
}
