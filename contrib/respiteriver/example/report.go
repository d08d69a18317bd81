package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/riverqueue/river"

	"github.com/respite/respite/respitetest"
)

// report prints what River does with each run, until every job has ended.
func report(ctx context.Context, out io.Writer, events <-chan *river.Event, crm *respitetest.Upstream) error {
	start := time.Now()
	runs := map[river.EventKind]int{}
	for ended := 0; ended < contacts; {
		var event *river.Event
		select {
		case event = <-events:
		case <-ctx.Done():
		}
		if event == nil {
			return fmt.Errorf("only %d of %d jobs ended: %w", ended, contacts, ctx.Err())
		}
		job := event.Job
		line := string(job.State)
		if event.Kind == river.EventKindJobSnoozed {
			line = fmt.Sprintf("snoozed for %.1fs, attempts spent: %d", job.ScheduledAt.Sub(*job.AttemptedAt).Seconds(), job.Attempt)
		} else if len(job.Errors) > 0 {
			line += ": " + job.Errors[len(job.Errors)-1].Error
		}
		fmt.Fprintf(out, "%4.1fs  job %2d  %s\n", time.Since(start).Seconds(), job.ID, line)
		if runs[event.Kind]++; job.FinalizedAt != nil {
			ended++
		}
	}

	stored := 0
	for _, req := range crm.Received() {
		if req.Reply.Status == http.StatusOK {
			stored++
		}
	}
	fmt.Fprintf(out, "\n%d synced, %d cancelled; the CRM stored %d, in %d requests and after %d snoozes\n",
		runs[river.EventKindJobCompleted], runs[river.EventKindJobCancelled], stored, crm.Count(), runs[river.EventKindJobSnoozed])
	return nil
}
