package provider

import (
	"net/http"
	"time"

	"github.com/respite/respite"
)

// Typesense is the preset for Typesense. A multi-search is a read, unless it is
// part of a conversation, which is stored. A 503 "Not Ready or Lagging" is
// back-pressure: any request is retried, a write after ten seconds or more.
func Typesense() respite.Option {
	return respite.Combine(
		respite.WithCredentialHeader("X-Typesense-Api-Key"),
		respite.WithIdempotent(typesenseReads.posted),
		onErrorStatus(typesenseRefusal),
	)
}

var typesenseReads = endpoints{
	paths:  []string{"/multi_search"},
	root:   oneOf("multi_search", "collections"),
	unless: "conversation",
}

func typesenseRefusal(o respite.Outcome, v respite.Verdict) respite.Verdict {
	if o.Response.StatusCode != http.StatusServiceUnavailable || !readError(o).says("message", "Not Ready or Lagging") {
		return v
	}
	if o.Request.Method == http.MethodGet || typesenseReads.posted(o.Request) {
		return throttled(v, "lagging", 0) // reads add nothing to the lag
	}
	return throttled(v, "lagging", 10*time.Second)
}
