package bench

import (
	"context"
	"net/http"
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
			if m == patient {
				o.RateLimiter = ratelimit.None // the retry quota would drop jobs
			}
		})
	})}
}

func (t *awsTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	releaseRetry := func(error) error { return nil }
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
		_, _ = releaseRetry(failure), releaseAttempt(failure)

		rewindable := req.Body == nil || req.GetBody != nil
		if failure == nil || err != nil || !rewindable || attempt >= t.retryer.MaxAttempts() || !t.retryer.IsErrorRetryable(failure) {
			return resp, err
		}
		if releaseRetry, err = t.retryer.GetRetryToken(ctx, failure); err != nil {
			return resp, nil
		}
		resp.Body.Close()
		delay, err := t.retryer.RetryDelay(attempt, failure)
		if err != nil {
			return nil, err
		}
		if err := sleep(ctx, max(delay, retryAfter(resp))); err != nil {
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
