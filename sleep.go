package respite

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
)

// sleep waits until the given time, if any, or a signal on woken.
func sleep(req *http.Request, until time.Time, woken <-chan struct{}) *stop {
	var due <-chan time.Time
	if !until.IsZero() {
		timer := time.NewTimer(time.Until(until))
		defer timer.Stop()
		due = timer.C
	}
	select {
	case <-due:
	case <-woken:
	case <-req.Context().Done():
	case <-legacyCancel(req):
	}
	return interrupted(req)
}

// interrupted reports the caller's cancellation or deadline.
func interrupted(req *http.Request) *stop {
	ctx := req.Context()
	err := ctx.Err()
	if err == nil {
		if !isClosed(legacyCancel(req)) {
			return nil
		}
		// Client.Timeout may close the channel just before the context ends.
		err = context.Canceled
		if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
			err = context.DeadlineExceeded
		}
	}
	end := &stop{reason: ReasonCanceled, cause: err}
	if errors.Is(err, context.DeadlineExceeded) {
		end.reason = ReasonDeadline
	}
	if cause := context.Cause(ctx); cause != nil && !errors.Is(err, cause) {
		end.cause = fmt.Errorf("%w: %w", err, cause)
	}
	return end
}

func legacyCancel(req *http.Request) <-chan struct{} {
	return req.Cancel //nolint:staticcheck // http.Client still sets it for its Timeout
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
