package bench

import (
	"errors"
	"net/http"
	"runtime"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/hashicorp/go-retryablehttp"
	"github.com/sony/gobreaker/v2"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/respite/respite"
)

// A successPath is a state in which a call succeeds at once.
type successPath struct {
	name         string
	load         load
	quota        func() *countdown // nil for no quota headers
	afterFailure bool
	declared     bool // the client is given a rate limit
	paced        bool // a peer needs a rate limiter to do the same job
}

func successPaths() []successPath {
	plenty := func() *countdown { return newCountdown(900_000, 1<<16) }
	low := func() *countdown { return newCountdown(500, 400) }
	get := load{hosts: 1}
	var paths []successPath
	for _, p := range []successPath{
		{name: "GET", load: get},
		{name: "POST-1KiB", load: load{1 << 10, true, 1}},
		{name: "POST-1KiB-stream", load: load{1 << 10, false, 1}},
		{name: "POST-1MiB", load: load{1 << 20, true, 1}},
		{name: "POST-1MiB-stream", load: load{1 << 20, false, 1}},
	} {
		paths = append(paths, p, successPath{name: p.name + "+headers", load: p.load, quota: plenty})
	}
	return append(paths,
		successPath{name: "10000-hosts", load: load{hosts: 10_000}},
		successPath{name: "after-failure", load: get, afterFailure: true},
		successPath{name: "low-quota", load: get, quota: low, paced: true},
		successPath{name: "declared-limit", load: get, declared: true, paced: true},
	)
}

// ampleRate is a limit, in calls a second, that no caller can reach.
const ampleRate = 100_000_000

// A stack is a client that is set up for a path. A peer has retries and a
// breaker, and on a paced path a rate limiter too.
type stack struct {
	name  string
	build func(base http.RoundTripper, p successPath) http.RoundTripper
}

var (
	bareStack    = stack{bare.name, func(base http.RoundTripper, _ successPath) http.RoundTripper { return base }}
	subjectStack = stack{subject.name, respiteStack}
	peerStacks   = []stack{{"failsafe-go", failsafeStack}, {"retryablehttp+gobreaker", retryableStack}}
	stacks       = append([]stack{bareStack, subjectStack}, peerStacks...)
)

func respiteStack(base http.RoundTripper, p successPath) http.RoundTripper {
	if p.declared {
		return respite.MustNew(base, respite.WithRateLimit(ampleRate, ampleRate))
	}
	return respite.MustNew(base)
}

func failsafeStack(base http.RoundTripper, p successPath) http.RoundTripper {
	policies := []failsafe.Policy[*http.Response]{failsafehttp.NewRetryPolicyBuilder().Build(), failsafeBreaker()}
	if p.paced {
		policies = append(policies, ratelimiter.NewBurstyBuilder[*http.Response](ampleRate, time.Second).WithMaxWaitTime(callDeadline).Build())
	}
	return failsafehttp.NewRoundTripper(base, policies...)
}

func retryableStack(base http.RoundTripper, p successPath) http.RoundTripper {
	if p.paced {
		base = withLimiter(base, rate.NewLimiter(ampleRate, ampleRate))
	}
	c := retryableClient(withGobreaker(base), interactive)
	c.RetryWaitMin, c.RetryWaitMax = 0, 0 // for the untimed failure
	return &retryablehttp.RoundTripper{Client: c}
}

func withGobreaker(base http.RoundTripper) http.RoundTripper {
	errServer := errors.New("server error")
	breaker := gobreaker.NewCircuitBreaker[*http.Response](gobreaker.Settings{})
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := breaker.Execute(func() (*http.Response, error) {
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
	})
}

func withLimiter(base http.RoundTripper, limiter *rate.Limiter) http.RoundTripper {
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		if err := limiter.Wait(req.Context()); err != nil {
			return nil, err
		}
		return base.RoundTrip(req)
	})
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// A rig is a stack on a path, with a caller for each core.
type rig struct {
	path      successPath
	base      *instant
	transport http.RoundTripper
	callers   []*caller
}

// newRig returns a rig whose transport has already seen every host.
func newRig(tb testing.TB, p successPath, s stack) *rig {
	r := &rig{path: p, base: &instant{}}
	if p.quota != nil {
		r.base.quota = p.quota()
	}
	r.transport = s.build(r.base, p)
	cores := runtime.GOMAXPROCS(0)
	for n := range cores {
		c := newCaller(tb, p.load, r.base.quota)
		c.next = n * len(c.requests) / cores // so that callers do not visit hosts in step
		r.callers = append(r.callers, c)
	}
	for range p.load.hosts {
		require.True(tb, r.callers[0].call(r.transport))
	}
	return r
}

// prepare puts the transport in the path's state. It comes before each timing.
func (r *rig) prepare() {
	if r.path.afterFailure {
		r.base.failNext = true
		r.callers[0].callOnce(r.transport)
	}
}
