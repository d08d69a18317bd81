package respiteriver

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
)

// A fingerprint is how a write is known again in a later run.
type fingerprint struct {
	// Endpoint covers the step, the account, the method, the host and the path.
	Endpoint string `json:"endpoint"`
	// Request adds the query and the body. It is empty if the body can be read only once.
	Request string `json:"request,omitempty"`
}

// accountHeader matches headers such as Stripe-Account. Credentials are left
// out, because a token may be renewed between two runs.
var accountHeader = regexp.MustCompile(`(?i)account|tenant|organi[sz]ation|project|workspace|^stripe-context$`)

func fingerprintOf(req *http.Request, step string) fingerprint {
	endpoint := []string{step, req.Method, req.URL.Host, req.URL.Path}
	for _, name := range slices.Sorted(maps.Keys(req.Header)) {
		if accountHeader.MatchString(name) {
			endpoint = append(endpoint, req.Header[name]...)
		}
	}
	f := fingerprint{Endpoint: digest(endpoint...)}
	if body, ok := bodySum(req); ok {
		f.Request = digest(f.Endpoint, req.URL.RawQuery, string(body))
	}
	return f
}

func bodySum(req *http.Request) (sum []byte, ok bool) {
	if req.Body == nil || req.Body == http.NoBody {
		return nil, true
	}
	if req.GetBody == nil {
		return nil, false
	}
	body, err := req.GetBody()
	if err != nil {
		return nil, false
	}
	defer body.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, body)
	return hash.Sum(nil), err == nil
}

// digest gives 128 bits for a list of strings. Its results are stored, so it must never change.
func digest(parts ...string) string {
	hash := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(hash, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}
