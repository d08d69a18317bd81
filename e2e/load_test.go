package e2e

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/respite/respite"
)

// A trial is one library, with its defaults, under one load.
type trial struct {
	ours bool
	// refused counts the attempts that got an error, a 429 or a 5xx.
	refused    atomic.Int64
	done, lost atomic.Int64
}

// compare runs a test for respite and, with -servers, for go-retryablehttp.
func compare(t *testing.T, test func(*testing.T, *trial)) {
	t.Run("respite", func(t *testing.T) { test(t, &trial{ours: true}) })
	if *allServers {
		t.Run("retryablehttp", func(t *testing.T) { test(t, &trial{}) })
	}
}

func (r *trial) count(status int, err error) {
	if err != nil || status == http.StatusTooManyRequests || status >= http.StatusInternalServerError {
		r.refused.Add(1)
	}
}

// observe is how respite's attempts are counted.
func (r *trial) observe() respite.Option {
	return respite.WithObserver(func(_ context.Context, e respite.Event) {
		if e.Kind == respite.EventAttempt {
			r.count(e.Status, e.Err)
		}
	})
}

func (r *trial) client() *http.Client {
	if r.ours {
		return &http.Client{Transport: respite.MustNew(nil, r.observe())}
	}
	peer := retryablehttp.NewClient()
	peer.Logger, peer.HTTPClient = nil, &http.Client{}
	peer.CheckRetry = func(ctx context.Context, resp *http.Response, err error) (bool, error) {
		if resp == nil {
			r.count(0, err)
		} else {
			r.count(resp.StatusCode, nil)
		}
		return retryablehttp.DefaultRetryPolicy(ctx, resp, err)
	}
	return peer.StandardClient()
}

// start shares the calls among workers. Wait, when they are done, logs the score.
func (r *trial) start(t *testing.T, workers, calls int, call func(i int) error) (wait func()) {
	var wg sync.WaitGroup
	var next atomic.Int64
	began := time.Now()
	for range workers {
		wg.Go(func() {
			for i := int(next.Add(1)) - 1; i < calls && t.Context().Err() == nil; i = int(next.Add(1)) - 1 {
				if err := call(i); err != nil && r.lost.Add(1) == 1 {
					t.Log("first loss:", err)
				}
				r.done.Add(1)
			}
		})
	}
	t.Cleanup(wg.Wait)
	return func() {
		wg.Wait()
		t.Logf("%d calls: %d lost, %d attempts refused, in %.1f s", calls, r.lost.Load(), r.refused.Load(), time.Since(began).Seconds())
	}
}

// after returns when n calls have ended.
func (r *trial) after(n int64) {
	for r.done.Load() < n {
		time.Sleep(time.Millisecond)
	}
}
