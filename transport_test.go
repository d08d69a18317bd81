package respite_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/respite/respite"
	"github.com/respite/respite/respitetest"
)

func TestAppliedPOSTIsSentOnceUnlessDeclaredSafe(t *testing.T) {
	faults := map[string]reply{"dropped": {Drop: true}, "timeout": respitetest.Hang, "502": {Status: 502}, "504": {Status: 504}}
	bothProtocols(t, func(t *testing.T, proto protocol) {
		for name, fault := range faults {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				post := func(ctx context.Context, opt respite.Option, header ...string) ([]respitetest.Request, result) {
					r := onWire(t, proto, sequence(reply{}, fault, reply{}), quick, opt)
					require.Equal(t, 200, r.get("/warm").status) // a reused connection is where net/http resends
					if fault.Delay > 0 {
						ctx = respite.Override(ctx, respite.WithAttemptTimeout(300*ms))
					}
					got := r.do(ctx, "POST", "/orders", header...)
					return r.up.Received()[1:], got
				}
				none := respite.Combine()

				sent, got := post(t.Context(), none)
				assert.Len(t, sent, 1)
				if assert.Equal(t, fault.Status, got.status); fault.Status == 0 {
					assert.Equal(t, respite.ReasonNotIdempotent, got.failure(t).Reason)
				}

				for _, c := range []struct {
					ctx    context.Context
					opt    respite.Option
					header []string
					keyed  bool
				}{
					{t.Context(), none, []string{"Idempotency-Key", "k1"}, true},
					{t.Context(), respite.WithIdempotencyKey(), nil, true},
					{t.Context(), respite.WithIdempotent(func(r *http.Request) bool { return r.URL.Path == "/orders" }), nil, false},
					{respite.Idempotent(t.Context()), none, nil, false},
				} {
					sent, got = post(c.ctx, c.opt, c.header...)
					assert.Equal(t, 200, got.status)
					require.GreaterOrEqual(t, len(sent), 2)
					assert.Equal(t, "payload", string(sent[1].Body))
					assert.Equal(t, sent[0].Header.Get("Idempotency-Key"), sent[1].Header.Get("Idempotency-Key"))
					assert.Equal(t, c.keyed, sent[0].Header.Get("Idempotency-Key") != "")
				}
			})
		}
	})
}

func TestCallerLearnsOfARetry(t *testing.T) {
	r := onWire(t, http1, statuses(502, 404), quick)
	got := r.do(t.Context(), "DELETE", "/contacts/1")
	assert.Equal(t, []int{404, 2}, []int{got.status, got.attempts})
	assert.Equal(t, 1, r.get("/").attempts)
}

func TestCallerReadsTheLastResponse(t *testing.T) {
	const explanation = `{"error":"disk full"}`
	bothProtocols(t, func(t *testing.T, proto protocol) {
		got := onWire(t, proto, sequence(reply{Status: 500, Body: explanation}), quick).get("/")
		assert.Equal(t, result{status: 500, attempts: 7, body: explanation, took: got.took}, got)
	})
}

func TestRetriesReuseTheConnection(t *testing.T) {
	busy := reply{Status: 503, Body: strings.Repeat("busy", 2000)}
	server := serve(t, http1, respitetest.New(sequence(busy, busy, reply{})))
	base := &http.Transport{MaxConnsPerHost: 1}
	defer base.CloseIdleConnections()
	var dials atomic.Int32
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{ConnectDone: func(_, _ string, _ error) { dials.Add(1) }})

	got := send(respite.MustNew(base, quick), request(t, ctx, "GET", server.URL, nil))
	assert.Equal(t, []int{200, 3}, []int{got.status, got.attempts})
	assert.EqualValues(t, 1, dials.Load())
}

func TestTricklingBodyDoesNotHoldUpTheRetry(t *testing.T) {
	bothProtocols(t, func(t *testing.T, proto protocol) {
		var calls atomic.Int32
		server := serve(t, proto, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if calls.Add(1) == 1 {
				w.WriteHeader(http.StatusTooManyRequests)
				_, _ = io.WriteString(w, "slow")
				w.(http.Flusher).Flush()
				<-req.Context().Done()
			}
		}))
		got := send(respite.MustNew(server.Client().Transport, quick), request(t, within(t, 20*time.Second), "GET", server.URL, nil))
		assert.Equal(t, 200, got.status)
	})
}

func TestBounds(t *testing.T) {
	virtual(t, "attempts", func(t *testing.T) {
		r := inMemory(t, statuses(503), respite.WithMaxAttempts(4), steps(time.Second, 2*time.Second))
		assert.Equal(t, 503, r.get("/").status)
		assert.Equal(t, []time.Duration{0, time.Second, 3 * time.Second, 5 * time.Second}, r.arrivals())
	})
	virtual(t, "a long ladder is walked to its end", func(t *testing.T) {
		r := inMemory(t, statuses(408), steps(1, 2, 3, 4, 5, 6, 7, 8, 9, time.Hour))
		assert.Equal(t, 11, r.get("/").attempts)
	})
	virtual(t, "elapsed", func(t *testing.T) {
		got := inMemory(t, statuses(503), respite.WithMaxElapsed(2500*ms), steps(time.Second)).get("/")
		assert.Equal(t, result{status: 503, attempts: 3, took: 2 * time.Second}, got)
	})
	virtual(t, "a delay past the deadline is not slept", func(t *testing.T) {
		got := inMemory(t, sequence(reply{Status: 503, Body: "why"}), steps(30*time.Second)).do(within(t, time.Second), "GET", "/")
		assert.Equal(t, result{status: 503, attempts: 1, body: "why"}, got)
	})
	virtual(t, "cancel during a wait", func(t *testing.T) {
		ctx, cancel := context.WithCancelCause(t.Context())
		shutdown := errors.New("shutting down")
		time.AfterFunc(time.Second, func() { cancel(shutdown) })
		got := inMemory(t, statuses(503), steps(time.Minute)).do(ctx, "GET", "/")
		assert.Equal(t, time.Second, got.took)
		assert.ErrorIs(t, got.err, context.Canceled)
		assert.ErrorIs(t, got.err, shutdown)
		assert.Equal(t, 503, got.failure(t).LastStatus)
		assert.False(t, got.failure(t).Timeout())
	})
	virtual(t, "no timeout by default", func(t *testing.T) {
		assert.Equal(t, 200, inMemory(t, sequence(reply{Delay: 24 * time.Hour})).get("/").status)
	})
	virtual(t, "a hung attempt is retried", func(t *testing.T) {
		got := inMemory(t, sequence(respitetest.Hang, reply{}), respite.WithAttemptTimeout(time.Second), quick).get("/")
		assert.Equal(t, result{status: 200, attempts: 2, took: time.Second + ms}, got)
	})
	virtual(t, "every attempt hangs", func(t *testing.T) {
		got := inMemory(t, sequence(respitetest.Hang), respite.WithAttemptTimeout(time.Second)).get("/")
		assert.True(t, got.failure(t).Timeout())
		assert.Equal(t, respite.ReasonAttempts, got.failure(t).Reason)
	})
	virtual(t, "Client.Timeout", func(t *testing.T) {
		client := &http.Client{Transport: inMemory(t, sequence(respitetest.Hang)), Timeout: time.Second}
		_, err := client.Get(api)
		var failure net.Error
		require.ErrorAs(t, err, &failure)
		assert.True(t, failure.Timeout())
	})
	virtual(t, "patience", func(t *testing.T) {
		script := sequence(respitetest.RetryAfter(429, 10*time.Minute), reply{}).Outage(0, 20*time.Minute, reply{Status: 503})
		got := inMemory(t, script, respite.WithPatience(time.Hour), once).get("/")
		assert.Equal(t, 200, got.status)
		between(t, 30*time.Minute, 36*time.Minute, got.took)

		got = inMemory(t, statuses(503), respite.WithPatience(time.Minute)).get("/")
		assert.Equal(t, 503, got.status)
		between(t, 45*time.Second, time.Minute, got.took)
	})
}

func TestHints(t *testing.T) {
	hinted := func(t *testing.T, value string, opts ...respite.Option) *rig {
		return inMemory(t, sequence(reply{Status: 429}.With("Retry-After", value), reply{}), opts...)
	}
	for value, wait := range map[string]time.Duration{"2.0": 2 * time.Second, "0.503": 503 * ms, " 7 ": 7 * time.Second, "60": time.Minute} {
		virtual(t, "honoured "+value, func(t *testing.T) {
			for range 20 {
				between(t, wait, wait*3/2, hinted(t, value).get("/").took)
			}
		})
	}
	for _, value := range []string{"NaN", "soon", "", "0", "-5", "Tue, 23 May 1995 14:42:01 GMT"} {
		virtual(t, "backoff for "+value, func(t *testing.T) {
			assert.Equal(t, result{status: 200, attempts: 2, took: time.Second}, hinted(t, value, steps(time.Second)).get("/"))
		})
	}
	for _, value := range []string{"3600", strings.Repeat("9", 30)} {
		virtual(t, "too long "+value, func(t *testing.T) {
			assert.Equal(t, result{status: 429, attempts: 1}, hinted(t, value).get("/"))
		})
	}
	virtual(t, "jitter fits the deadline", func(t *testing.T) {
		for range 20 {
			assert.Equal(t, 200, hinted(t, "25").do(within(t, 26*time.Second), "GET", "/").status)
		}
	})
}

func TestBodyOutlivesTheAttemptTimeout(t *testing.T) {
	virtual(t, "", func(t *testing.T) {
		base := roundTripper(func(req *http.Request) (*http.Response, error) {
			body, w := io.Pipe()
			context.AfterFunc(req.Context(), func() { w.CloseWithError(req.Context().Err()) })
			time.AfterFunc(time.Minute, func() {
				_, _ = io.WriteString(w, "late")
				w.Close()
			})
			return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
		})
		got := send(respite.MustNew(base, respite.WithAttemptTimeout(time.Second)), request(t, t.Context(), "GET", api, nil))
		assert.Equal(t, result{status: 200, attempts: 1, body: "late", took: time.Minute}, got)
	})
}

func heapInUse() int64 {
	runtime.GC()
	runtime.GC() // empties pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// answering is a base that keeps no record.
func answering(status int, header http.Header) http.RoundTripper {
	return roundTripper(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: status, Header: header, Body: stream("")}, nil
	})
}

func TestSuccessesLeaveNothingBehind(t *testing.T) {
	rt := respite.MustNew(answering(200, nil), respite.WithAttemptTimeout(time.Hour), respite.WithMaxConcurrent(1))
	req := request(t, t.Context(), "GET", api, nil)
	heap, goroutines := heapInUse(), runtime.NumGoroutine()
	for range 100_000 {
		if got := send(rt, req); got.status != 200 {
			require.Fail(t, "call failed", got.err)
		}
	}
	assert.Less(t, heapInUse()-heap, int64(1<<20))
	assert.LessOrEqual(t, runtime.NumGoroutine(), goroutines)
}

func TestSuccessfulGETAllocatesNothing(t *testing.T) {
	date := time.Now().UTC().Format(http.TimeFormat)
	for name, header := range map[string]http.Header{
		"plain":      {},
		"high quota": {"X-Ratelimit-Remaining": {"4999"}, "X-Ratelimit-Reset": {"30"}},
		"low quota":  {"X-Ratelimit-Remaining": {"99"}, "X-Ratelimit-Limit": {"100"}, "X-Ratelimit-Reset": {"4000000000"}, "Date": {date}},
		"IETF quota": {"Ratelimit": {`"burst";r=50;t=30, "day";r=900`}},
	} {
		for _, opt := range []respite.Option{respite.Combine(), respite.WithRateLimit(1e9, 1e6)} {
			resp := &http.Response{StatusCode: http.StatusOK, Header: header, Body: http.NoBody}
			rt := respite.MustNew(roundTripper(func(*http.Request) (*http.Response, error) { return resp, nil }), opt)
			req := request(t, t.Context(), "GET", api+"/contacts/17?full=1", nil, "Authorization", "Bearer token")
			assert.Zero(t, testing.AllocsPerRun(100, func() { _, _ = rt.RoundTrip(req) }), name)
		}
	}
}

func TestNestedTransportsDoNotMultiplyAttempts(t *testing.T) {
	for name, fault := range map[string]reply{"response": {Status: 503}, "error": {Drop: true}} {
		virtual(t, name, func(t *testing.T) {
			inner := inMemory(t, sequence(fault), respite.WithMaxAttempts(3))
			middleware := roundTripper(func(req *http.Request) (*http.Response, error) { return inner.RoundTrip(req.Clone(req.Context())) })
			got := send(respite.MustNew(middleware, respite.WithMaxAttempts(3)), request(t, t.Context(), "GET", api, nil))
			assert.Equal(t, fault.Status, got.status)
			assert.Equal(t, 3, inner.up.Count())
		})
	}
}

func TestPanicsReachTheCallerAndLoseNothing(t *testing.T) {
	for _, where := range []string{"base", "policy", "observer", "route", "idempotent", "trip", "backoff"} {
		for name, hedging := range map[string]respite.Option{"": respite.Combine(), " hedged": respite.WithHedging(respite.Hedging{After: time.Hour})} {
			virtual(t, where+name, func(t *testing.T) {
				armed := true
				trap := func(here string) {
					if armed && here == where {
						panic(where)
					}
				}
				var answers []*oneShot
				base := roundTripper(func(req *http.Request) (*http.Response, error) {
					req.Body.Close()
					trap("base")
					answers = append(answers, stream("text"))
					return &http.Response{StatusCode: map[bool]int{true: 500, false: 200}[armed], Body: answers[len(answers)-1]}, nil
				})
				rt := respite.MustNew(base, hedging, respite.WithMaxConcurrent(1),
					respite.WithPolicy(func(_ respite.Outcome, v respite.Verdict) respite.Verdict { trap("policy"); return v }),
					respite.WithObserver(func(context.Context, respite.Event) { trap("observer") }),
					respite.WithRoute(func(*http.Request) string { trap("route"); return "" }),
					respite.WithIdempotent(func(*http.Request) bool { trap("idempotent"); return true }),
					respite.WithBreaker(respite.BreakerSettings{ReadyToTrip: func(counts) bool { trap("trip"); return false }}),
					respite.WithBackoff(respite.BackoffFunc(func(int) time.Duration { trap("backoff"); return 0 })))

				body := stream("x")
				req := request(t, t.Context(), "POST", api, body)
				req.GetBody = func() (io.ReadCloser, error) { return stream("x"), nil }
				assert.PanicsWithValue(t, where, func() { send(rt, req) })
				assert.Positive(t, body.closed.Load())
				for _, answer := range answers {
					assert.Positive(t, answer.closed.Load())
				}
				armed = false
				assert.Equal(t, 200, send(rt, request(t, within(t, time.Second), "POST", api, stream("x"))).status)
			})
		}
	}
}

func TestRequestIsNotChanged(t *testing.T) {
	r := inMemory(t, statuses(503, 200), quick, respite.WithIdempotencyKey(), respite.WithAttemptTimeout(time.Minute))
	req := request(t, t.Context(), "POST", api+"/a?b=c", stream("x"), "Accept", "text/plain")
	before := req.Clone(req.Context())
	require.Equal(t, 200, send(r, req).status)
	assert.Equal(t, before, req)
}

func TestMisbehavingBase(t *testing.T) {
	req := request(t, t.Context(), "GET", api, nil)
	got := send(respite.MustNew(roundTripper(func(*http.Request) (*http.Response, error) { return nil, nil })), req)
	assert.ErrorContains(t, got.err, "neither a response nor an error")

	got = send(respite.MustNew(roundTripper(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusServiceUnavailable}, nil
	}), quick), req)
	assert.Equal(t, 503, got.status, "a nil body and header are taken for empty")

	assert.ErrorContains(t, send(respite.MustNew(nil), &http.Request{}).err, "nil Request.URL")
}

func TestUpgradedConnectionIsWritable(t *testing.T) {
	server := serve(t, http1, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			_, _ = io.CopyN(conn, buffered, 4)
		}
	}))
	peek := respite.WithPolicy(func(o respite.Outcome, v respite.Verdict) respite.Verdict { assert.Nil(t, o.Peek()); return v })
	rt := respite.MustNew(server.Client().Transport, peek, respite.WithAttemptTimeout(time.Minute), respite.WithMaxConcurrent(1))
	resp, err := rt.RoundTrip(request(t, t.Context(), "GET", server.URL, nil, "Connection", "Upgrade", "Upgrade", "echo"))
	require.NoError(t, err)
	defer resp.Body.Close()
	require.Implements(t, (*io.Writer)(nil), resp.Body)
	_, err = io.WriteString(resp.Body.(io.Writer), "ping")
	require.NoError(t, err)
	echo, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Equal(t, "ping", string(echo))
}

type idleCloser struct {
	http.RoundTripper
	closed bool
}

func (c *idleCloser) CloseIdleConnections() { c.closed = true }

func TestWrapClient(t *testing.T) {
	base := &idleCloser{RoundTripper: respitetest.New(statuses(429, 200))}
	original := &http.Client{Transport: base, Timeout: time.Minute}
	wrapped, err := respite.WrapClient(original, quick)
	require.NoError(t, err)
	assert.Same(t, base, original.Transport)
	assert.Equal(t, time.Minute, wrapped.Timeout)

	resp, err := wrapped.PostForm(api, url.Values{"a": {"b"}})
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, 200, resp.StatusCode)

	wrapped.CloseIdleConnections()
	assert.True(t, base.closed)

	_, err = respite.WrapClient(nil)
	assert.Error(t, err)
}
