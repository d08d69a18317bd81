package bench

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"
	"github.com/stretchr/testify/assert"

	"github.com/respite/respite"
)

// TestHedging sends 100 calls a second for five minutes to an upstream where 2%
// of answers take 20 times as long.
func TestHedging(t *testing.T) {
	const fixed, quantile = 2 * latency, 0.95
	ours := func(h respite.Hedging) func(http.RoundTripper) http.RoundTripper {
		return func(base http.RoundTripper) http.RoundTripper { return respite.MustNew(base, respite.WithHedging(h)) }
	}
	theirs := func(policy func() hedgepolicy.HedgePolicy[*http.Response]) func(http.RoundTripper) http.RoundTripper {
		return func(base http.RoundTripper) http.RoundTripper { return failsafehttp.NewRoundTripper(base, policy()) }
	}
	var unhedged float64
	table := "\n| Client | p99 | Falls | More calls |\n|---|---|---|---|\n"
	for _, c := range []struct {
		name   string
		target bool
		build  func(http.RoundTripper) http.RoundTripper
	}{
		{"no hedging", false, func(base http.RoundTripper) http.RoundTripper { return base }},
		{"respite, after 100 ms", true, ours(respite.Hedging{After: fixed})},
		{"respite, after p95", true, ours(respite.Hedging{Quantile: quantile})},
		{"failsafe-go, after 100 ms", false, theirs(func() hedgepolicy.HedgePolicy[*http.Response] {
			return hedgepolicy.NewWithDelay[*http.Response](fixed)
		})},
		{"failsafe-go, after p95", false, theirs(func() hedgepolicy.HedgePolicy[*http.Response] {
			return hedgepolicy.NewWithDelayQuantile[*http.Response](quantile, 256, 32)
		})},
	} {
		synctest.Test(t, func(t *testing.T) {
			up := &upstream{start: time.Now(), latency: latency, rand: rand.New(rand.NewPCG(1, 1)), slowShare: 0.02, rule: down(0, 0)}
			s := &scene{params: params{rate: 100, shape: numeric}, upstream: up, client: c.build(up)}
			all := s.traffic(5 * time.Minute)
			time.Sleep(time.Minute) // for the losers

			p99, extra := all.percentile(99), float64(len(up.hits))/all.count()-1
			unhedged = max(unhedged, p99)
			table += fmt.Sprintf("| %s | %.0f ms | %.1f× | %.1f%% |\n", c.name, 1000*p99, unhedged/p99, 100*extra)
			if assert.Zero(t, all.lost(), c.name); c.target {
				assert.GreaterOrEqual(t, unhedged/p99, 4.0, c.name)
				assert.LessOrEqual(t, extra, 0.06, c.name)
			}
		})
	}
	t.Log(table)
}
