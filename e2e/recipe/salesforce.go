package recipe

import (
	"context"

	"github.com/k-capehart/go-salesforce/v3"

	"github.com/respite/respite"
	"github.com/respite/respite/provider"
)

// Salesforce returns a go-salesforce client.
func Salesforce(creds salesforce.Creds, opts ...respite.Option) (*salesforce.Salesforce, error) {
	transport, err := respite.New(nil, provider.Salesforce(), respite.Combine(opts...))
	if err != nil {
		return nil, err
	}
	return salesforce.Init(creds,
		salesforce.WithRoundTripper(transport),
		salesforce.WithValidateAuthentication(false), // it never closes that response
	)
}

// SalesforceForJob returns a client whose calls obey ctx, which the SDK cannot
// pass. With an access token in creds, making one sends no request.
func SalesforceForJob(ctx context.Context, shared *respite.Transport, creds salesforce.Creds) (*salesforce.Salesforce, error) {
	return salesforce.Init(creds,
		salesforce.WithRoundTripper(shared.Bind(func() context.Context { return ctx })),
		salesforce.WithValidateAuthentication(false),
	)
}
