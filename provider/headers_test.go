package provider

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/respite/respite"
)

func FuzzHubSpotQuota(f *testing.F) {
	f.Add("99", "100", "10000")
	f.Add("-1", "0", "1e9")
	f.Add(" 0 ", "1", "2147483647")
	f.Add("99999999999999999999", "", "")
	f.Fuzz(func(t *testing.T, remaining, limit, interval string) {
		h := http.Header{}
		h.Set("X-HubSpot-RateLimit-Remaining", remaining)
		h.Set("X-HubSpot-RateLimit-Max", limit)
		h.Set("X-HubSpot-RateLimit-Interval-Milliseconds", interval)
		q := hubSpotQuota(respite.Outcome{Response: &http.Response{Header: h}}, respite.Verdict{}).Quota
		assert.True(t, q.Remaining >= 0 && q.Limit >= 0 && q.Reset >= 0 && q.Reset <= time.Minute, "%+v", q)
		if q.Known {
			assert.Contains(t, remaining, fmt.Sprint(q.Remaining))
		}
	})
}

func FuzzSalesforceUsage(f *testing.F) {
	f.Add(uint16(5), uint16(5), "per-app-api-usage=17/250(appName=a)")
	f.Add(uint16(4), uint16(5), "api-usage=9/9")
	f.Add(uint16(0), uint16(0), "api-usage=/")
	f.Fuzz(func(t *testing.T, used, limit uint16, other string) {
		assert.Equal(t, limit > 0 && used >= limit, usageIsSpent(fmt.Sprintf("api-usage=%d/%d; %s", used, limit, other)))
		if usageIsSpent(other) {
			assert.Regexp(t, `(?s)=.*\d.*/.*[1-9]`, other)
		}
	})
}
