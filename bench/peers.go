package bench

import (
	"math"
	"net/http"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/adaptivethrottler"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/hashicorp/go-retryablehttp"
)

// failsafe-go meets the most worlds with retries alone. Each of its other
// policies wins some families and loses more, so each is a peer of its own.
var peers = []client{
	{"retryablehttp", newRetryable},
	{"failsafe-go", newFailsafe},
	{"failsafe+breaker", newFailsafeBreaker},
	{"failsafe+throttler", newFailsafeThrottler},
	{"failsafe+limiter", newFailsafeLimiter},
	{"aws-adaptive", newAWS},
}

// attempts is how many a peer gets. Ten outlast a deadline of 30 s, or nearly.
func (m mode) attempts() int {
	if m == patient {
		return math.MaxInt32
	}
	return 10
}

func newRetryable(base http.RoundTripper, m mode) http.RoundTripper {
	return &retryablehttp.RoundTripper{Client: retryableClient(base, m)}
}

// retryableClient honours Retry-After, and otherwise waits about a second more each time, with jitter.
func retryableClient(base http.RoundTripper, m mode) *retryablehttp.Client {
	c := retryablehttp.NewClient()
	c.HTTPClient = &http.Client{Transport: base}
	c.Logger = nil
	c.RetryMax = m.attempts() - 1
	c.Backoff = retryablehttp.RateLimitLinearJitterBackoff
	c.RetryWaitMin, c.RetryWaitMax = 500*time.Millisecond, 1500*time.Millisecond
	return c
}

func newFailsafe(base http.RoundTripper, m mode) http.RoundTripper {
	return failsafehttp.NewRoundTripper(base, failsafeRetries(m).Build())
}

// newFailsafeBreaker fails fast while the circuit is open, unless the work is patient.
func newFailsafeBreaker(base http.RoundTripper, m mode) http.RoundTripper {
	retries := failsafeRetries(m)
	if m != patient {
		retries = retries.AbortOnErrors(circuitbreaker.ErrOpen)
	}
	return failsafehttp.NewRoundTripper(base, retries.Build(), failsafeBreaker())
}

// newFailsafeThrottler sheds attempts while over a tenth of recent ones were refused.
func newFailsafeThrottler(base http.RoundTripper, m mode) http.RoundTripper {
	throttler := adaptivethrottler.NewBuilder[*http.Response]().
		HandleIf(func(resp *http.Response, _ error) bool {
			return resp != nil && (resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode == http.StatusServiceUnavailable)
		}).
		WithFailureRateThreshold(0.1, 20, 10*time.Second)
	return failsafehttp.NewRoundTripper(base, failsafeRetries(m).Build(), throttler.Build())
}

// newFailsafeLimiter caps the calls in flight by their latency. Its default
// limits, of 20 at first and 200 at most, would hold back healthy traffic.
func newFailsafeLimiter(base http.RoundTripper, m mode) http.RoundTripper {
	limiter := adaptivelimiter.NewBuilder[*http.Response]().
		WithLimits(1, 2000, 100).
		WithQueueing(2, 3).
		WithMaxWaitTime(5 * time.Second)
	return failsafehttp.NewRoundTripper(base, failsafeRetries(m).Build(), limiter.Build())
}

// failsafeRetries honours Retry-After, and otherwise doubles from half a second, with jitter.
func failsafeRetries(m mode) retrypolicy.Builder[*http.Response] {
	const jitter = 0.25
	return failsafehttp.NewRetryPolicyBuilder().
		WithMaxAttempts(m.attempts()).
		WithBackoff(500*time.Millisecond, 30*time.Second).
		WithJitterFactor(jitter).
		WithDelayFunc(func(a failsafe.ExecutionAttempt[*http.Response]) time.Duration {
			if hint := failsafehttp.DelayFunc(a); hint > 0 {
				return times(hint, 1/(1-jitter)) // or the jitter would bring it back early
			}
			return -1
		})
}

// failsafeBreaker opens after a run of 8 failures, and sends one probe every 4 s.
func failsafeBreaker() failsafe.Policy[*http.Response] {
	return circuitbreaker.NewBuilder[*http.Response]().
		HandleIf(serverFailed).
		WithFailureThreshold(8).
		WithSuccessThreshold(1).
		WithDelay(4 * time.Second).
		Build()
}

// serverFailed is what the peers' breakers count. A 429 shows a live server.
func serverFailed(resp *http.Response, err error) bool {
	return err != nil || resp != nil && resp.StatusCode >= http.StatusInternalServerError
}
