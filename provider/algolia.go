package provider

import "github.com/respite/respite"

// Algolia is the preset for Algolia's Search API. Queries, browsing and fetching
// records are reads. Its 429 names no wait, so the rate is learned, for each key.
func Algolia() respite.Option {
	return respite.Combine(
		respite.WithCredentialHeader("X-Algolia-Api-Key"),
		respite.WithIdempotent(algoliaReads.posted),
	)
}

var algoliaReads = endpoints{paths: []string{
	`/1/indexes/\*/queries`, `/1/indexes/\*/objects`,
	"/1/indexes/*/query", "/1/indexes/*/browse", "/1/indexes/*/facets/*/query",
	"/1/indexes/*/synonyms/search", "/1/indexes/*/rules/search",
}}
