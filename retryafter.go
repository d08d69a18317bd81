package respite

import (
	"cmp"
	"net/http"
	"time"

	"github.com/respite/respite/internal/ratehdr"
)

// ParseRetryAfter returns how long a response's headers ask the client to wait.
// It reads Retry-After-Ms, Retry-After, and the reset of a quota that is spent,
// in that order. Dates are measured against the Date header, so that clock skew
// does no harm. A hint that is malformed, zero or past gives false.
func ParseRetryAfter(h http.Header) (time.Duration, bool) {
	var quotas ratehdr.Quotas
	quotas.Read(h, http.StatusTooManyRequests, true)
	wait := cmp.Or(ratehdr.RetryAfter(h), quotas.Wait())
	return wait, wait > 0
}
