package provider

import (
	"net/http"

	"github.com/respite/respite"
)

// Meilisearch is the preset for Meilisearch. Searches and document fetches are
// reads. A full search queue holds searches like the one refused, where any
// other 503 would count against the circuit and so stop writes too.
func Meilisearch() respite.Option {
	return respite.Combine(
		respite.WithIdempotent(meilisearchReads.posted),
		onErrorStatus(meilisearchRefusal),
	)
}

var meilisearchReads = endpoints{
	paths: []string{
		"/multi-search", "/indexes/*/search", "/indexes/*/facet-search",
		"/indexes/*/similar", "/indexes/*/documents/fetch",
	},
	root: oneOf("multi-search", "indexes"),
}

func meilisearchRefusal(o respite.Outcome, v respite.Verdict) respite.Verdict {
	if o.Response.StatusCode == http.StatusServiceUnavailable && readError(o).says("code", "too_many_search_requests") {
		return throttled(v, "search queue full", 0)
	}
	return v
}
