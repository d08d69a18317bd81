package bench

import (
	"errors"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/PuerkitoBio/rehttp"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/budget"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/hashicorp/go-retryablehttp"
	"github.com/sony/gobreaker/v2"
)

// attempts is how many a peer gets.
func (m mode) attempts() int {
	return [...]int{interactive: 5, patient: math.MaxInt32}[m]
}

const (
	maxBackoff = 30 * time.Second
	openPeriod = 10 * time.Second
)

var peers = []client{
	{"retryablehttp", newRetryable},
	{"retryablehttp+gobreaker", newRetryableBreaker},
	{"rehttp", newRehttp},
	{"failsafe-go", newFailsafe},
	{"aws-adaptive", newAWS},
}

// newRetryable keeps the library's defaults: it doubles from 1 s without
// jitter, and honours Retry-After.
func newRetryable(base http.RoundTripper, m mode) http.RoundTripper {
	c := retryablehttp.NewClient()
	c.HTTPClient = &http.Client{Transport: base}
	c.Logger = nil
	c.RetryMax = m.attempts() - 1
	return &retryablehttp.RoundTripper{Client: c}
}

// newRetryableBreaker puts one breaker under the retries. An open circuit is
// retried like any other error, which is what carries calls through a blip.
func newRetryableBreaker(base http.RoundTripper, m mode) http.RoundTripper {
	errServer := errors.New("server error")
	cb := gobreaker.NewCircuitBreaker[*http.Response](gobreaker.Settings{Timeout: openPeriod})
	return newRetryable(roundTripFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := cb.Execute(func() (*http.Response, error) {
			resp, err := base.RoundTrip(req)
			if serverFailed(resp, nil) {
				return resp, errServer
			}
			return resp, err
		})
		if resp != nil {
			return resp, nil
		}
		return nil, err
	}), m)
}

// newRehttp uses full jitter from 1 s. The library does not read Retry-After,
// so its delay function does.
func newRehttp(base http.RoundTripper, m mode) http.RoundTripper {
	backoff := rehttp.ExpJitterDelay(time.Second, maxBackoff)
	return rehttp.NewTransport(base,
		rehttp.RetryAll(
			rehttp.RetryMaxRetries(m.attempts()-1),
			rehttp.RetryStatuses(http.StatusTooManyRequests, http.StatusServiceUnavailable),
		),
		func(a rehttp.Attempt) time.Duration { return max(backoff(a), retryAfter(a.Response)) },
	)
}

// newFailsafe uses the library's HTTP policy, which honours Retry-After, over a
// breaker. Patient work goes without the budget, which would drop its jobs.
func newFailsafe(base http.RoundTripper, m mode) http.RoundTripper {
	const jitter = 0.25
	retry := failsafehttp.NewRetryPolicyBuilder().
		WithMaxAttempts(m.attempts()).
		WithBackoff(500*time.Millisecond, maxBackoff).
		WithJitterFactor(jitter).
		WithDelayFunc(func(a failsafe.ExecutionAttempt[*http.Response]) time.Duration {
			if hint := failsafehttp.DelayFunc(a); hint > 0 {
				return times(hint, 1/(1-jitter)) // or the jitter would bring it back early
			}
			return -1
		})
	if m != patient {
		retry = retry.WithBudget(budget.New())
	}
	breaker := circuitbreaker.NewBuilder[*http.Response]().
		HandleIf(serverFailed).
		WithFailureRateThreshold(0.5, 20, 10*time.Second).
		WithSuccessThreshold(1). // one probe at a time, not 20
		WithDelay(openPeriod)
	return failsafehttp.NewRoundTripper(base, retry.Build(), breaker.Build())
}

// serverFailed is what the peers' breakers count. A 429 shows a live server.
func serverFailed(resp *http.Response, err error) bool {
	return err != nil || resp != nil && resp.StatusCode >= http.StatusInternalServerError
}

// retryAfter returns the response's hint, or zero.
func retryAfter(resp *http.Response) time.Duration {
	seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
	return time.Duration(seconds) * time.Second
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
