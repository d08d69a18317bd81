package provider

import (
	"net/http"
	"path"
	"strings"

	"github.com/respite/respite"
)

// Elasticsearch is the preset for Elasticsearch and OpenSearch. Searches, counts
// and multi-gets are reads, but a scroll is not, even by GET. A reindex, or an
// update or delete by query, is not resent after a 429: it may be half done.
func Elasticsearch() respite.Option {
	return respite.Combine(
		respite.WithIdempotent(elasticReads.posted),
		respite.WithPolicy(elasticProgress),
	)
}

var elasticReads = endpoints{
	paths: []string{
		"/_search", "/_search/template", "/_msearch", "/_msearch/template",
		"/_count", "/_mget", "/_field_caps", "/_explain/*",
	},
	// No index may begin with an underscore, but a document's ID may.
	root:   func(segment string) bool { return strings.HasPrefix(segment, "_") && segment != "_all" },
	unless: "scroll",
}

// worksInBatches names the operations that answer with the worst status of any
// batch, after writing the others.
var worksInBatches = oneOf("_reindex", "_update_by_query", "_delete_by_query")

// elasticProgress stops a retry where the failed attempt may have moved things on.
func elasticProgress(o respite.Outcome, v respite.Verdict) respite.Verdict {
	switch req := o.Request; {
	case v.Retry == respite.RetryAlways && o.Response != nil && worksInBatches(path.Base(req.URL.Path)):
		v.Retry = respite.RetryIfIdempotent
	case v.Retry == respite.RetryIfIdempotent && (req.Method == http.MethodGet || req.Method == "") &&
		strings.Contains(req.URL.Path, "/_search/scroll"):
		v.Retry = respite.RetryNever // the next attempt would skip the lost page
	}
	return v
}
