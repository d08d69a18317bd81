package respite

import (
	"crypto/rand"
	"net/http"
	"slices"
	"strings"
)

// idempotent reports whether sending req twice does no more than sending it once.
func (s *settings) idempotent(req *http.Request) bool {
	return idempotentMethod(req.Method) || hasIdempotencyKey(req.Header) ||
		slices.ContainsFunc(s.safe, func(safe func(*http.Request) bool) bool { return safe(req) })
}

func idempotentMethod(method string) bool {
	switch strings.ToUpper(method) {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace,
		http.MethodPut, http.MethodDelete, "QUERY", "SEARCH", "PROPFIND", "REPORT":
		return true
	}
	return false
}

// hasIdempotencyKey follows net/http, where a key with no values marks a request
// without being sent. A blank value is more likely an unset variable.
func hasIdempotencyKey(h http.Header) bool {
	for name, values := range h {
		isKey := strings.EqualFold(name, "Idempotency-Key") || strings.EqualFold(name, "X-Idempotency-Key")
		if isKey && (len(values) == 0 || strings.TrimSpace(values[0]) != "") {
			return true
		}
	}
	return false
}

// resentByNetHTTP reports whether net/http may itself resend req after writing it.
func resentByNetHTTP(req *http.Request) bool {
	return slices.Contains([]string{"", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace}, req.Method) ||
		len(req.Header["Idempotency-Key"])+len(req.Header["X-Idempotency-Key"]) > 0
}

func withIdempotencyKey(req *http.Request) *http.Request {
	keyed := req.Clone(req.Context())
	if keyed.Header == nil {
		keyed.Header = http.Header{}
	}
	keyed.Header.Set("Idempotency-Key", rand.Text())
	return keyed
}
