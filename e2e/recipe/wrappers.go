package recipe

import (
	"net/http"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/oauth2"

	"github.com/respite/respite"
)

// OAuth2 returns a client for one account. Each attempt gets a valid token.
func OAuth2(tokens oauth2.TokenSource, opts ...respite.Option) (*http.Client, error) {
	signing := &oauth2.Transport{Source: oauth2.ReuseTokenSource(nil, tokens)}
	return respite.WrapClient(&http.Client{Transport: signing}, opts...)
}

// OAuth2Tenant returns a client for one of the accounts that share a transport.
func OAuth2Tenant(shared *respite.Transport, tokens oauth2.TokenSource) *http.Client {
	return &http.Client{Transport: &oauth2.Transport{Source: oauth2.ReuseTokenSource(nil, tokens), Base: shared}}
}

// Traced returns a client that makes a span of each attempt.
func Traced(tracers trace.TracerProvider, opts ...respite.Option) (*http.Client, error) {
	tracing := otelhttp.NewTransport(http.DefaultTransport,
		otelhttp.WithTracerProvider(tracers),
		otelhttp.WithPropagators(propagation.TraceContext{}),
	)
	return respite.WrapClient(&http.Client{Transport: tracing}, opts...)
}
