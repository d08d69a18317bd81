package bench

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// offer passes h an exchange that arrives at a second and would take one.
func offer(h handler, at float64, bodySize int64) *exchange {
	e := &exchange{
		req: &http.Request{ContentLength: bodySize}, at: seconds(at),
		status: http.StatusOK, header: http.Header{}, takes: time.Second,
	}
	h(e)
	return e
}

func TestLimits(t *testing.T) {
	const ok, limited, unavailable = http.StatusOK, http.StatusTooManyRequests, http.StatusServiceUnavailable
	for _, c := range []struct {
		name    string
		handler handler
		at      []float64
		want    []int
	}{
		{
			"a bucket refills", (&bucket{rate: 1, burst: 2}).refuseWith(limited),
			[]float64{0, 0, 0, 1, 1}, []int{ok, ok, limited, ok, limited},
		},
		{
			"a refusal can cost capacity", (&bucket{rate: 1, burst: 1, refusalCost: 0.25}).refuseWith(unavailable),
			[]float64{0, 0, 1, 1.5}, []int{ok, unavailable, unavailable, ok},
		},
		{
			"a fixed window frees all at once", (&window{limit: 2, length: 10 * time.Second, phase: 4 * time.Second}).enforce,
			[]float64{0, 5, 5.9, 6, 6, 6}, []int{ok, ok, limited, ok, ok, limited},
		},
		{
			"a rolling window frees one at a time", (&window{limit: 2, length: 10 * time.Second, rolling: true}).enforce,
			[]float64{0, 5, 9, 10, 10, 15}, []int{ok, ok, limited, ok, limited, ok},
		},
		{
			"a slot is held until the answer", slots(2, fail(limited)),
			[]float64{0, 0.5, 0.9, 1, 1}, []int{ok, ok, limited, ok, limited},
		},
		{
			"a fragile server counts any second", (&fragile{limit: 2}).handle,
			[]float64{0.8, 0.9, 1.1, 30, 32}, []int{ok, ok, unavailable, unavailable, ok},
		},
	} {
		var got []int
		for _, at := range c.at {
			got = append(got, offer(c.handler, at, 0).status)
		}
		assert.Equal(t, c.want, got, c.name)
	}
}

func TestThreadsQueueInOrder(t *testing.T) {
	server := threads(2)
	for _, want := range []time.Duration{time.Second, time.Second, 2 * time.Second, 2 * time.Second, 3 * time.Second} {
		assert.Equal(t, want, offer(server, 0, 0).takes)
	}
}

func TestResetsAreRoundedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quota := &window{limit: 1, length: 10 * time.Second, phase: 7500 * time.Millisecond}
		assert.Equal(t, http.Header{
			"X-Ratelimit-Limit": {"1"}, "X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {"946684803"},
		}, offer(quota.announced(epochReset), 0, 0).header)
		assert.Equal(t, http.Header{
			"Ratelimit-Limit": {"1"}, "Ratelimit-Remaining": {"0"}, "Ratelimit-Reset": {"3"}, "Retry-After": {"3"},
		}, offer(quota.announced(deltaReset), 0, 0).header)
	})
}

func TestTokensFollowBodySize(t *testing.T) {
	meter := meterTokens(60, 600)
	first := offer(meter, 0, 500*bytesPerToken)
	assert.Equal(t, "100", first.header.Get("X-Ratelimit-Remaining-Tokens"))
	assert.Equal(t, "50s", first.header.Get("X-Ratelimit-Reset-Tokens"))
	assert.Equal(t, "59", first.header.Get("X-Ratelimit-Remaining-Requests"))
	assert.Equal(t, "10", offer(meter, 0, 200*bytesPerToken).header.Get("Retry-After"))
	assert.Equal(t, http.StatusOK, offer(meter, 10, 200*bytesPerToken).status)
}
