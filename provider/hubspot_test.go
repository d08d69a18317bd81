package provider_test

import (
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/respite/respite"
	"github.com/respite/respite/provider"
	"github.com/respite/respite/respitetest"
)

// rollingWindow is HubSpot's limiter. Searches get no headers from it.
func rollingWindow(limit int, window time.Duration, refusal string, headers bool) respitetest.Script {
	var served []time.Duration
	return func(req respitetest.Request) respitetest.Reply {
		served = slices.DeleteFunc(served, func(at time.Duration) bool { return at <= req.At-window })
		r := reply(429, refusal)
		if len(served) < limit {
			served, r = append(served, req.At), reply(200, "ok")
		}
		if r.Delay = 50 * time.Millisecond; !headers {
			return r
		}
		return r.With("X-HubSpot-RateLimit-Max", strconv.Itoa(limit)).
			With("X-HubSpot-RateLimit-Remaining", strconv.Itoa(limit-len(served))).
			With("X-HubSpot-RateLimit-Interval-Milliseconds", strconv.FormatInt(window.Milliseconds(), 10))
	}
}

// HubSpot wants errors to stay under 5% of an app's requests.
func TestHubSpotImportKeepsToTheLimit(t *testing.T) {
	const workers, each = 20, 50
	for _, tt := range []struct {
		call   string
		script respitetest.Script
		ideal  time.Duration
	}{
		{"POST /crm/v3/objects/contacts", rollingWindow(100, 10*time.Second, hubSpotRolling, true), 100 * time.Second},
		{"POST /crm/v3/objects/contacts/search", rollingWindow(5, time.Second, hubSpotSecondly, false), 200 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			up, start := respitetest.New(tt.script), time.Now()
			rt := respite.MustNew(up, provider.HubSpot())
			var wg sync.WaitGroup
			for range workers {
				wg.Go(func() {
					for range each {
						body, err := send(t.Context(), rt, tt.call)
						assert.NoError(t, err)
						assert.Equal(t, "ok", body)
					}
				})
			}
			wg.Wait()
			refusals := up.Count() - workers*each
			t.Logf("%s: %d refusals in %v", tt.call, refusals, time.Since(start))
			assert.Less(t, refusals, up.Count()/20)
			assert.Less(t, time.Since(start), tt.ideal*3/2)
		})
	}
}
