package provider

import (
	"net/http"

	"github.com/respite/respite"
)

// Meilisearch is the preset for Meilisearch. Searches, and fetching, adding and
// deleting documents, are safe to repeat. A full search queue holds searches like
// the one refused, where any other 503 would count against the circuit and so
// stop writes too.
func Meilisearch() respite.Option {
	return respite.Combine(
		safeToRepeat(meilisearchReads, meilisearchUpserts),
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

// Every document has a primary key, so adding one again replaces it.
var meilisearchUpserts = endpoints{
	paths: []string{"/indexes/*/documents", "/indexes/*/documents/delete-batch"},
	root:  oneOf("indexes"),
}

func meilisearchRefusal(o respite.Outcome, v respite.Verdict) respite.Verdict {
	if o.Response.StatusCode == http.StatusServiceUnavailable && readError(o).says("code", "too_many_search_requests") {
		return throttled(v, "search queue full", 0)
	}
	return v
}
