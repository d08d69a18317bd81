package bench

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
)

// awsTransport drives the AWS SDK's adaptive retryer in the order that the
// SDK's own middleware does, and also honours Retry-After.
type awsTransport struct {
	base    http.RoundTripper
	retryer *retry.AdaptiveMode
}

func newAWS(base http.RoundTripper, m mode) http.RoundTripper {
	return &awsTransport{base, retry.NewAdaptiveMode(func(o *retry.AdaptiveModeOptions) {
		o.FailOnNoAttemptTokens = true // attemptToken does the waiting
		o.StandardOptions = append(o.StandardOptions, func(o *retry.StandardOptions) {
			o.MaxAttempts = m.attempts()
			o.RateLimiter = ratelimit.None // the retry quota drops calls that a retry would save
		})
	})}
}

func (t *awsTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	for attempt := 1; ; attempt++ {
		releaseAttempt, err := t.attemptToken(ctx)
		if err != nil {
			return nil, err
		}
		resp, err := t.base.RoundTrip(req)
		failure := err
		if err == nil && resp.StatusCode != http.StatusOK {
			failure = awsError(resp.StatusCode)
		}
		_ = releaseAttempt(failure)

		rewindable := req.Body == nil || req.GetBody != nil
		if failure == nil || ctx.Err() != nil || !rewindable || attempt >= t.retryer.MaxAttempts() || !t.retryer.IsErrorRetryable(failure) {
			return resp, err
		}
		var hint time.Duration
		if resp != nil {
			hint = retryAfter(resp)
			resp.Body.Close()
		}
		delay, err := t.retryer.RetryDelay(attempt, failure)
		if err != nil {
			return nil, err
		}
		if err := sleep(ctx, max(delay, hint)); err != nil {
			return nil, err
		}
		if req.GetBody != nil {
			req = req.Clone(ctx)
			if req.Body, err = req.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

// attemptToken polls, because the SDK's own wait rounds down to no time at all
// and so spins on a virtual clock. Polls grow apart to keep a long queue cheap.
func (t *awsTransport) attemptToken(ctx context.Context) (func(error) error, error) {
	for gap := time.Millisecond; ; gap = min(2*gap, 250*time.Millisecond) {
		if release, err := t.retryer.GetAttemptToken(ctx); err == nil {
			return release, nil
		}
		if err := sleep(ctx, gap); err != nil {
			return nil, err
		}
	}
}

// awsError presents a status as the SDK's classifiers expect to see one.
type awsError int

func (e awsError) Error() string       { return http.StatusText(int(e)) }
func (e awsError) HTTPStatusCode() int { return int(e) }

func (e awsError) ErrorCode() string {
	if e == http.StatusTooManyRequests {
		return "TooManyRequestsException"
	}
	return ""
}

// retryAfter returns the response's hint, or zero.
func retryAfter(resp *http.Response) time.Duration {
	hint, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
	return time.Duration(hint) * time.Second
}
