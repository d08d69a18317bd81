package bench

import (
	"net/http"

	"github.com/respite/respite"
)

// subject is respite with its default options, unless the mode asks for more.
var subject = contender{"respite", true, func(base http.RoundTripper, m mode) http.RoundTripper {
	switch m {
	case patient:
		return respite.MustNew(base, respite.WithPatience(jobDeadline))
	case failFast:
		return respite.MustNew(base, respite.WithMaxAttempts(1), respite.WithRideOut(0))
	default:
		return respite.MustNew(base)
	}
}}
