package recipe

import (
	"github.com/google/go-github/v93/github"

	"github.com/respite/respite"
	"github.com/respite/respite/provider"
)

// GitHub returns a go-github client. A nil address is GitHub's own.
func GitHub(address *string, token string, opts ...respite.Option) (*github.Client, error) {
	transport, err := respite.New(nil, provider.GitHub(), respite.Combine(opts...))
	if err != nil {
		return nil, err
	}
	return github.NewClient(
		github.WithURLs(address, address),
		github.WithAuthToken(token),
		github.WithTransport(transport),
		github.WithDisableRateLimitCheck(),
	)
}
