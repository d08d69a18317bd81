package provider

import (
	"net/http"
	"strings"

	"github.com/respite/respite"
)

// Salesforce is the preset for Salesforce's REST API. Parameterized searches
// and collection retrievals are reads. A 403 for too many concurrent requests is
// retried, and one for the 24-hour quota returns at once. A hold covers all of
// an account's calls.
func Salesforce() respite.Option {
	return respite.Combine(
		respite.WithIdempotent(salesforceReads.posted),
		respite.WithRoute(func(*http.Request) string { return "api" }),
		onErrorStatus(salesforceRefusal),
	)
}

var salesforceReads = endpoints{
	paths:  []string{"/services/data/v*/parameterizedSearch", "/services/data/v*/composite/sobjects/*"},
	unless: "_HttpMethod",
}

func salesforceRefusal(o respite.Outcome, v respite.Verdict) respite.Verdict {
	if o.Response.StatusCode != http.StatusForbidden {
		return v
	}
	body := readError(o)
	if !body.says("errorCode", "REQUEST_LIMIT_EXCEEDED") {
		return v
	}
	v.Wait, _ = respite.ParseRetryAfter(o.Response.Header)
	if body.says("message", "TotalRequests") ||
		!body.says("message", "Concurrent") && usageIsSpent(o.Response.Header.Get("Sforce-Limit-Info")) {
		return dailyQuota(v)
	}
	return throttled(v, "throttled", 0)
}

// usageIsSpent reads "api-usage=10018/100000". It only explains a refusal, and
// paces nothing, because Salesforce may serve an org that is over its quota.
func usageIsSpent(info string) bool {
	for item := range strings.FieldsFuncSeq(info, func(r rune) bool { return r == ',' || r == ';' }) {
		if name, usage, _ := strings.Cut(item, "="); strings.EqualFold(strings.TrimSpace(name), "api-usage") {
			usedText, limitText, _ := strings.Cut(usage, "/")
			used, _ := count(usedText)
			limit, _ := count(limitText)
			return limit > 0 && used >= limit
		}
	}
	return false
}
