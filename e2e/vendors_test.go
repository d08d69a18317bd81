package e2e

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/elastic/go-elasticsearch/v9/esapi"
	"github.com/google/go-github/v93/github"
	"github.com/k-capehart/go-salesforce/v3"
	"github.com/meilisearch/meilisearch-go"
	"github.com/opensearch-project/opensearch-go/v4/opensearchapi"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"

	"github.com/respite/respite"
	"github.com/respite/respite/e2e/recipe"
	"github.com/respite/respite/respitetest"
)

// A vendor is an SDK, built by its recipe, and the replies that its service gives.
type vendor struct {
	name                    string
	connect                 func(t *testing.T, address string, opts ...respite.Option) calls
	found, created, refused respitetest.Reply
	refusal                 string // is in the SDK's error for refused
	keyed                   bool   // the SDK gives writes an Idempotency-Key
	// preamble is what the SDK may ask for unbidden. It stays out of the script.
	preamble []string
}

type calls struct{ read, write func(context.Context) error }

// start connects the SDK to a server that gives the replies in order.
func (v vendor) start(t *testing.T, replies []respitetest.Reply, opts ...respite.Option) (*respitetest.Upstream, calls) {
	up := respitetest.New(respitetest.Sequence(replies...))
	mux := http.NewServeMux()
	mux.Handle("/", up)
	for _, pattern := range v.preamble {
		mux.Handle(pattern, respitetest.New(respitetest.Sequence(jsonReply(200, "{}"))))
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return up, v.connect(t, server.URL, opts...)
}

func jsonReply(status int, body string) respitetest.Reply {
	return respitetest.Reply{Status: status, Body: body}.With("Content-Type", "application/json")
}

const (
	matchAll = `{"query":{"match_all":{}}}`
	noHits   = `{"took":1,"hits":{"total":{"value":0,"relation":"eq"},"hits":[]}}`
	indexed  = `{"_index":"books","_id":"1","result":"created"}`
)

var vendors = []vendor{elasticsearchVendor, openSearchVendor, meilisearchVendor, salesforceVendor, gitHubVendor, stripeVendor}

var elasticsearchVendor = vendor{
	name:    "go-elasticsearch",
	found:   jsonReply(200, noHits).With("X-Elastic-Product", "Elasticsearch"),
	created: jsonReply(201, indexed).With("X-Elastic-Product", "Elasticsearch"),
	refused: jsonReply(429, `{"error":{"type":"es_rejected_execution_exception","reason":"rejected execution"},"status":429}`),
	refusal: "es_rejected_execution_exception",
	connect: func(t *testing.T, address string, opts ...respite.Option) calls {
		es, err := recipe.Elasticsearch(address, "key", opts...)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, es.Close(context.Background())) })
		check := func(resp *esapi.Response, err error) error {
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			if resp.IsError() {
				return errors.New(resp.String())
			}
			return nil
		}
		return calls{
			read: func(ctx context.Context) error {
				return check(esapi.SearchRequest{Index: []string{"books"}, Body: stream(matchAll)}.Do(ctx, es))
			},
			write: func(ctx context.Context) error {
				return check(esapi.IndexRequest{Index: "books", Body: stream(`{"title":"Emma"}`)}.Do(ctx, es))
			},
		}
	},
}

// stream is a body that an SDK cannot rewind.
func stream(text string) io.Reader { return io.MultiReader(strings.NewReader(text)) }

var openSearchVendor = vendor{
	name:     "opensearch-go",
	found:    jsonReply(200, noHits),
	created:  jsonReply(201, indexed),
	refused:  jsonReply(429, `{"error":{"root_cause":[],"type":"rejected_execution_exception","reason":"rejected execution"},"status":429}`),
	refusal:  "rejected_execution_exception",
	preamble: []string{"GET /{$}", "GET /_nodes/", "GET /_cluster/"},
	connect: func(t *testing.T, address string, opts ...respite.Option) calls {
		client, err := recipe.OpenSearch(address, opts...)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, client.Close()) })
		return calls{
			read: func(ctx context.Context) error {
				_, err := client.Search(ctx, &opensearchapi.SearchReq{Indices: []string{"books"}, Body: stream(matchAll)})
				return err
			},
			write: func(ctx context.Context) error {
				_, err := client.Index(ctx, opensearchapi.IndexReq{Index: "books", Body: stream(`{"title":"Emma"}`)})
				return err
			},
		}
	},
}

var meilisearchVendor = vendor{
	name:    "meilisearch-go",
	found:   jsonReply(200, `{"hits":[],"query":"emma"}`),
	created: jsonReply(202, `{"taskUid":1,"status":"enqueued"}`),
	// Meilisearch asks for ten seconds.
	refused: jsonReply(503, `{"message":"Too many search requests","code":"too_many_search_requests","type":"system"}`).With("Retry-After", "1"),
	refusal: "too_many_search_requests",
	connect: func(t *testing.T, address string, opts ...respite.Option) calls {
		client, err := recipe.Meilisearch(address, "key", opts...)
		require.NoError(t, err)
		return calls{
			read: func(ctx context.Context) error {
				_, err := client.Index("books").Search(ctx, "emma", &meilisearch.SearchRequest{})
				return err
			},
			write: func(ctx context.Context) error {
				_, err := client.CreateIndex(ctx, &meilisearch.IndexConfig{Uid: "books"})
				return err
			},
		}
	},
}

var salesforceVendor = vendor{
	name:    "go-salesforce",
	found:   jsonReply(200, `{"totalSize":0,"done":true,"records":[]}`),
	created: jsonReply(201, `{"id":"00Q1","success":true,"errors":[]}`),
	refused: jsonReply(403, `[{"message":"ConcurrentRequests (Concurrent API Requests) Limit exceeded.","errorCode":"REQUEST_LIMIT_EXCEEDED"}]`),
	refusal: "REQUEST_LIMIT_EXCEEDED",
	connect: func(t *testing.T, address string, opts ...respite.Option) calls {
		sf, err := recipe.Salesforce(salesforce.Creds{Domain: address, AccessToken: "token"}, opts...)
		require.NoError(t, err)
		return calls{
			read:  func(context.Context) error { return sf.Query("SELECT Id FROM Lead", new([]struct{ ID string })) },
			write: func(context.Context) error { return insertLead(sf) },
		}
	},
}

func insertLead(sf *salesforce.Salesforce) error {
	_, err := sf.InsertOne("Lead", struct{ LastName string }{"Woodhouse"})
	return err
}

var gitHubVendor = vendor{
	name:    "go-github",
	found:   jsonReply(200, `{"number":1}`),
	created: jsonReply(201, `{"number":2}`),
	refused: jsonReply(403, `{"message":"You have exceeded a secondary rate limit.",
		"documentation_url":"https://docs.github.com/rest/overview/rate-limits-for-the-rest-api#about-secondary-rate-limits"}`).With("Retry-After", "1"),
	refusal: "secondary rate limit",
	connect: func(t *testing.T, address string, opts ...respite.Option) calls {
		client, err := recipe.GitHub(&address, "token", opts...)
		require.NoError(t, err)
		return calls{
			read: func(ctx context.Context) error {
				_, _, err := client.Issues.Get(ctx, "owner", "repo", 1)
				return err
			},
			write: func(ctx context.Context) error {
				_, _, err := client.Issues.Create(ctx, "owner", "repo", github.CreateIssueRequest{Title: "Emma"})
				return err
			},
		}
	},
}

var stripeVendor = vendor{
	name:    "stripe-go",
	found:   jsonReply(200, `{"id":"cus_1","object":"customer"}`),
	created: jsonReply(200, `{"id":"cus_2","object":"customer"}`),
	// This is the one error that the SDK would retry by itself.
	refused: jsonReply(429, `{"error":{"type":"invalid_request_error","code":"lock_timeout"}}`).With("Stripe-Should-Retry", "true"),
	refusal: "lock_timeout",
	keyed:   true,
	connect: func(t *testing.T, address string, opts ...respite.Option) calls {
		client, err := recipe.Stripe(&address, "sk_test_key", opts...)
		require.NoError(t, err)
		return calls{
			read: func(ctx context.Context) error {
				_, err := client.V1Customers.Retrieve(ctx, "cus_1", nil)
				return err
			},
			write: func(ctx context.Context) error {
				_, err := client.V1Customers.Create(ctx, &stripe.CustomerCreateParams{Name: stripe.String("Emma")})
				return err
			},
		}
	},
}
