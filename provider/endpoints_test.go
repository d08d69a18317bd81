package provider_test

import (
	"net/url"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/respite/respite"
	"github.com/respite/respite/respitetest"
)

// isRead reports whether a preset would repeat a call after a 502.
func isRead(t *testing.T, preset, call string, header ...string) bool {
	ctx, release := respite.NoWait(t.Context(), 1)
	_, err := send(ctx, respite.MustNew(respitetest.New(respitetest.Statuses(502)), presets[preset]), call, header...)
	require.NoError(t, err)
	return release.Result().Fate == respite.FateLater
}

func TestReadOnlyPosts(t *testing.T) {
	for preset, tt := range map[string]struct{ reads, others string }{
		"Elasticsearch": {
			reads: `/_search /idx/_search /idx/_search/ /a,b*/_search?size=1&q=scroll /_all/_count /es/v1/idx/_msearch /_mget
				/idx/_search/template /_msearch/template /idx/_field_caps /idx/_explain/1 /search/_search /%3Clogs-%7Bnow%7D%3E/_search`,
			others: `/ /idx/_doc /idx/_doc/_search /idx/_create/_count /idx/_update/_mget /es/idx/_doc/_search/ /idx/_doc/a%2F_search
				/idx/_doc/a/_search /idx/%5Fdoc/_search /idx%2F_search /_scripts/_search /_search/scroll /_search/scroll/abc
				/idx/_search?scroll=1m /idx/_search?scroll /idx/_search?%73croll=1m /idx/_search?a=1;scroll=1m /idx/_search/point_in_time
				/idx/_async_search /idx/_search/../_doc /idx//_search /idx/_search// /search /search/_doc /_bulk /idx/_SEARCH /idx/_explain/..`,
		},
		"Meilisearch": {
			reads: `/multi-search /indexes/a/search /indexes/search/search/ /meili/indexes/a/facet-search /indexes/a/similar /indexes/a/documents/fetch`,
			others: `/indexes /indexes/search /indexes/multi-search /indexes/search/documents /indexes/a%2Fsearch /indexes//search
				/indexes/a/documents/delete /indexes/indexes/documents/search /indexes/a/documents?x=/search /swap-indexes`,
		},
		"Typesense": {
			reads:  `/multi_search /multi_search/?collection=a /typesense/multi_search`,
			others: `/multi_search?conversation=true /collections /collections/multi_search /collections/multi_search/documents /collections/a/documents/import`,
		},
		"Algolia": {
			reads: `/1/indexes/*/queries /1/indexes/%2A/queries /1/indexes/*/objects /1/indexes/a/query /1/indexes/a%20b/browse
				/1/indexes/a/facets/f/query /1/indexes/a/synonyms/search /1/indexes/a/rules/search`,
			others: `/1/indexes/query /1/indexes/query/ /1/indexes/a%2Fquery /1/indexes/a%2fbrowse /1/indexes/a/query/partial /1/indexes/*/batch
				/1/indexes/a/objects /1/indexes/a/deleteByQuery /1/indexes/query/clear`,
		},
		"HubSpot": {
			reads: `/crm/v3/objects/contacts/search /crm/v3/objects/2-1/batch/read?archived=false /crm/objects/2026-03/deals/search/
				/crm/objects/2026-03/deals/batch/read /crm/v4/associations/a/b/batch/read /crm/associations/2026-03/a/b/batch/read`,
			others: `/crm/v3/objects/search /crm/objects/2026-03/search /crm/v3/objects/a%2Fsearch /crm/v3/objects/contacts/batch/create
				/crm/v3/properties/search /cms/v3/source-code/draft/content/crm/v3/objects/a/search`,
		},
		"Salesforce": {
			reads: `/services/data/v63.0/parameterizedSearch/ /services/data/v63.0/composite/sobjects/Account`,
			others: `/services/data/v63.0/composite/sobjects /services/data/v63.0/composite/sobjects/ /services/data/v63.0/composite/sobjects//
				/services/data/v63.0/composite/sobjects/. /services/data/v63.0/composite/sobjects/Account?_HttpMethod=PATCH
				/services/data/v63.0/composite/tree/Account /services/data/v63.0/sobjects/parameterizedSearch /services/data/v63.0/jobs/query
				/services/apexrest/services/data/v63.0/parameterizedSearch`,
		},
		"GitHub": {
			reads:  `/markdown /markdown/raw /api/v3/markdown`,
			others: `/graphql /repos/a/markdown /repos/markdown/raw /repos/a/search/issues`,
		},
		"Stripe": {others: `/v1/charges /v1/customers/search`},
	} {
		t.Run(preset, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				for target := range strings.FieldsSeq(tt.reads) {
					assert.True(t, isRead(t, preset, "POST "+target), target)
					assert.False(t, isRead(t, preset, "PATCH "+target), target)
					assert.False(t, isRead(t, preset, "POST "+target, "X-HTTP-Method-Override", "PATCH"), target)
				}
				for target := range strings.FieldsSeq(tt.others) {
					assert.False(t, isRead(t, preset, "POST "+target), target)
				}
			})
		})
	}
}

// Whatever the user calls an index or a record, writing to it is no read.
func FuzzNamesInWrites(f *testing.F) {
	for _, name := range []string{"search", "_search", "query", "a/query", "a/search", "multi_search", "indexes", "..", ""} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		for _, write := range [][2]string{
			{"Elasticsearch", "/idx/_doc/*"}, {"Elasticsearch", "/es/idx/_update/*"}, {"Elasticsearch", "/_scripts/*"},
			{"Meilisearch", "/indexes/*/documents"}, {"Typesense", "/collections/*/documents"},
			{"Algolia", "/1/indexes/*"}, {"Algolia", "/1/indexes/*/*/partial"},
			{"HubSpot", "/crm/v3/objects/*"}, {"HubSpot", "/crm/objects/2026-03/*"},
			{"Salesforce", "/services/data/v63.0/sobjects/*"}, {"GitHub", "/repos/*/*/issues"},
		} {
			target := strings.ReplaceAll(write[1], "*", url.PathEscape(name))
			assert.False(t, isRead(t, write[0], "POST "+target), target)
		}
	})
}
