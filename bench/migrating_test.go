package bench_test

import (
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/respite/respite"
	"github.com/respite/respite/respitetest"
)

// These are the code and the defaults of docs/migrating.md.

const contacts = "https://crm.test/contacts"

func show(client *http.Client) {
	resp, err := client.Get(contacts)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.StatusCode)
}

func failsOnce(status int) http.RoundTripper {
	return respitetest.New(respitetest.Statuses(status, http.StatusOK))
}

func Example_retryablehttpBefore() {
	base, logger := failsOnce(http.StatusBadGateway), slog.New(slog.DiscardHandler)

	retrying := retryablehttp.NewClient()
	retrying.HTTPClient = &http.Client{Transport: base, Timeout: 10 * time.Second}
	retrying.RetryMax = 5
	retrying.RetryWaitMin, retrying.RetryWaitMax = 100*time.Millisecond, 5*time.Second
	retrying.Logger = logger
	client := retrying.StandardClient()

	show(client)
	// Output: 200
}

func Example_retryablehttpAfter() {
	base, logger := failsOnce(http.StatusBadGateway), slog.New(slog.DiscardHandler)

	client := &http.Client{Transport: respite.MustNew(base,
		respite.WithAttemptTimeout(10*time.Second),
		respite.WithMaxAttempts(6),
		respite.WithBackoff(respite.Exponential(100*time.Millisecond, 5*time.Second)),
		respite.WithLogger(logger),
	)}

	show(client)
	// Output: 200
}

func Example_failsafeBefore() {
	base := failsOnce(http.StatusBadGateway)

	client := &http.Client{Transport: failsafehttp.NewRoundTripper(base,
		failsafehttp.NewRetryPolicyBuilder().WithMaxRetries(5).WithBackoff(100*time.Millisecond, 5*time.Second).ReturnLastFailure().Build(),
		circuitbreaker.NewBuilder[*http.Response]().WithFailureThreshold(10).Build(),
		ratelimiter.NewSmoothBuilder[*http.Response](50, time.Second).WithMaxWaitTime(time.Minute).Build(),
		bulkhead.NewBuilder[*http.Response](8).WithMaxWaitTime(time.Minute).Build(),
		timeout.New[*http.Response](10*time.Second),
	)}

	show(client)
	// Output: 200
}

func Example_failsafeAfter() {
	base := failsOnce(http.StatusBadGateway)

	client := &http.Client{Transport: respite.MustNew(base,
		respite.WithMaxAttempts(6),
		respite.WithBackoff(respite.Exponential(100*time.Millisecond, 5*time.Second)),
		respite.WithRateLimit(50, 1),
		respite.WithMaxConcurrent(8),
		respite.WithMaxElapsed(time.Minute),
		respite.WithAttemptTimeout(10*time.Second),
	)}

	show(client)
	// Output: 200
}

func Example_retryAnotherStatus() {
	retryLocked := respite.WithPolicy(func(o respite.Outcome, v respite.Verdict) respite.Verdict {
		if o.Response != nil && o.Response.StatusCode == http.StatusLocked {
			v.Retry, v.Reason = respite.RetryAlways, "locked"
		}
		return v
	})

	show(&http.Client{Transport: respite.MustNew(failsOnce(http.StatusLocked), retryLocked)})
	// Output: 200
}

func Example_searchByPost() {
	searches := respite.WithIdempotent(func(req *http.Request) bool {
		return strings.HasSuffix(req.URL.Path, "/search")
	})

	for _, url := range []string{contacts, contacts + "/search"} {
		client := &http.Client{Transport: respite.MustNew(failsOnce(http.StatusBadGateway), searches)}
		resp, err := client.Post(url, "application/json", strings.NewReader("{}"))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(resp.StatusCode)
		resp.Body.Close()
	}
	// Output:
	// 502
	// 200
}

func TestDefaultsThatDiffer(t *testing.T) {
	libraries := [...]func(base http.RoundTripper) http.RoundTripper{
		func(base http.RoundTripper) http.RoundTripper {
			c := retryablehttp.NewClient()
			c.HTTPClient.Transport, c.Logger = base, nil
			return c.StandardClient().Transport
		},
		func(base http.RoundTripper) http.RoundTripper {
			return failsafehttp.NewRoundTripper(base, failsafehttp.NewRetryPolicyBuilder().Build())
		},
		func(base http.RoundTripper) http.RoundTripper { return respite.MustNew(base) },
	}
	for name, test := range map[string]struct {
		method   string
		reply    respitetest.Reply
		attempts [len(libraries)]int
		status   [len(libraries)]int // 0 for an error
	}{
		"GET 502":        {"GET", respitetest.Reply{Status: 502}, [...]int{5, 3, 7}, [...]int{0, 0, 502}},
		"POST 502":       {"POST", respitetest.Reply{Status: 502}, [...]int{5, 3, 1}, [...]int{0, 0, 502}},
		"POST dropped":   {"POST", respitetest.Reply{Drop: true}, [...]int{5, 3, 1}, [...]int{0, 0, 0}},
		"GET 507":        {"GET", respitetest.Reply{Status: 507}, [...]int{5, 3, 1}, [...]int{0, 0, 507}},
		"GET 408":        {"GET", respitetest.Reply{Status: 408}, [...]int{1, 1, 7}, [...]int{408, 408, 408}},
		"403 with hint":  {"POST", respitetest.RetryAfter(403, time.Second), [...]int{1, 1, 7}, [...]int{403, 403, 403}},
		"an hour's hint": {"GET", respitetest.RetryAfter(429, time.Hour), [...]int{5, 3, 1}, [...]int{0, 0, 429}},
	} {
		t.Run(name, func(t *testing.T) {
			for i, wrap := range libraries {
				synctest.Test(t, func(t *testing.T) {
					up := respitetest.New(respitetest.Sequence(test.reply))
					req, err := http.NewRequestWithContext(t.Context(), test.method, contacts, nil)
					require.NoError(t, err)
					var status int
					if resp, err := wrap(up).RoundTrip(req); err == nil {
						status = resp.StatusCode
						resp.Body.Close()
					}
					assert.Equal(t, test.attempts[i], up.Count(), "attempts of library %d", i)
					assert.Equal(t, test.status[i], status, "status from library %d", i)
				})
			}
		})
	}
}
