package respite_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/respite/respite"
	"github.com/respite/respite/respitetest"
)

func TestHedging(t *testing.T) {
	hedged := respite.WithHedging(respite.Hedging{After: 100 * ms})
	slow, fast := reply{Delay: time.Second, Body: "slow"}, reply{Delay: 10 * ms, Body: "fast"}

	virtual(t, "the first good answer wins", func(t *testing.T) {
		r := inMemory(t, sequence(slow, fast), hedged)
		assert.Equal(t, result{status: 200, attempts: 2, body: "fast", took: 110 * ms}, r.do(t.Context(), "PUT", "/"))
		assert.Equal(t, "payload", string(r.up.Received()[1].Body))
		assert.Len(t, r.seen(respite.EventHedge), 1)

		got := inMemory(t, sequence(slow, down), hedged).get("/")
		assert.Equal(t, result{status: 200, attempts: 2, body: "slow", took: time.Second}, got)
	})
	virtual(t, "a hint to either copy is obeyed", func(t *testing.T) {
		r := inMemory(t, sequence(reply{Status: 500, Delay: time.Second}, respitetest.RetryAfter(503, 10*time.Second), fast), hedged)
		assert.Equal(t, "fast", r.get("/").body)
		assert.Greater(t, r.arrivals()[2], 10*time.Second)
	})
	virtual(t, "the loser is cancelled and closed, and frees its slot", func(t *testing.T) {
		late, up, first := stream("late"), respitetest.New(sequence(fast)), make(chan bool, 1)
		first <- true
		rt := respite.MustNew(roundTripper(func(req *http.Request) (*http.Response, error) {
			select {
			case <-first:
				<-req.Context().Done()
				return &http.Response{StatusCode: http.StatusOK, Body: late}, nil
			default:
				return up.RoundTrip(req)
			}
		}), hedged, respite.WithMaxConcurrent(2))
		get := func(int) result { return send(rt, request(t, t.Context(), "GET", api, nil)) }
		assert.Equal(t, "fast", get(0).body)
		synctest.Wait()
		assert.EqualValues(t, 1, late.closed.Load())
		assert.Equal(t, 10*ms, batch(t, 2, 2, get))
	})
	for name, call := range map[string]func(*testing.T) *rig{
		"a POST": func(t *testing.T) *rig {
			r := inMemory(t, sequence(slow), hedged)
			r.do(t.Context(), "POST", "/")
			return r
		},
		"a stream": func(t *testing.T) *rig {
			r := inMemory(t, sequence(slow), hedged)
			send(r, request(t, t.Context(), "PUT", api, stream("x")))
			return r
		},
		"one attempt": func(t *testing.T) *rig { r := inMemory(t, sequence(slow), hedged, once); r.get("/"); return r },
		"no slot": func(t *testing.T) *rig {
			r := inMemory(t, sequence(slow), hedged, respite.WithMaxConcurrent(1))
			r.get("/")
			return r
		},
		"no token": func(t *testing.T) *rig {
			r := inMemory(t, sequence(slow), hedged, respite.WithRateLimit(2, 1))
			r.get("/")
			return r
		},
		"after a 503": func(t *testing.T) *rig { r := inMemory(t, sequence(down, slow), hedged); r.get("/"); return r },
		"after a 429": func(t *testing.T) *rig {
			r := inMemory(t, sequence(reply{Status: 429}, slow), hedged)
			r.get("/")
			return r
		},
		"with no quota": func(t *testing.T) *rig {
			r := inMemory(t, sequence(fast, slow).Quota(2, time.Minute), hedged)
			r.get("/")
			r.get("/")
			return r
		},
	} {
		virtual(t, "none for "+name, func(t *testing.T) {
			r := call(t)
			assert.Empty(t, r.seen(respite.EventHedge))
			assert.Empty(t, r.seen(respite.EventRefused))
		})
	}
	virtual(t, "at most a tenth of calls", func(t *testing.T) {
		r := inMemory(t, sequence(slow), hedged)
		batch(t, 10, 1000, func(int) result { return r.get("/") })
		assert.InDelta(t, 1105, r.up.Count(), 10)
	})
	virtual(t, "after a quantile of the route's latency", func(t *testing.T) {
		n := 0
		r := inMemory(t, func(respitetest.Request) reply {
			if n++; n%50 == 0 {
				return slow
			}
			return reply{Delay: 10*ms + time.Duration(n*7919%10_000)*time.Microsecond}
		}, respite.WithHedging(respite.Hedging{Quantile: 0.95}))
		for range 1000 {
			assert.Less(t, r.get("/").took, 50*ms)
		}
		assert.Less(t, r.up.Count(), 1060)
	})
}
