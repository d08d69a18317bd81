package respite

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"hash/maphash"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// An origin is a scheme and host, spelled one way.
type origin struct{ scheme, host string }

func originOf(u *url.URL) origin {
	o := origin{strings.ToLower(u.Scheme), strings.ToLower(u.Host)}
	if o.scheme == "https" {
		o.host = strings.TrimSuffix(o.host, ":443")
	} else {
		o.host = strings.TrimSuffix(o.host, ":80")
	}
	return o
}

func (o origin) String() string { return o.scheme + "://" + o.host }

var originSeed = maphash.MakeSeed()

func (o origin) hash() uint64 { return maphash.String(originSeed, o.host) + uint64(len(o.scheme)) }

// A target is where a request goes and on whose behalf. It is filled in only as
// far as needed, because a healthy upstream needs none of it.
type target struct {
	origin     origin
	originHash uint64

	identified bool
	account    uint64 // the same in every process
	verb       string // the method, or the route that the user named
	path       string // empty if the user named the route
}

func (t *target) locate(req *http.Request) {
	if t.originHash == 0 {
		t.origin = originOf(req.URL)
		t.originHash = t.origin.hash()
	}
}

// identify runs the user's functions, so no lock may be held.
func (t *target) identify(c *config, req *http.Request) {
	if t.identified {
		return
	}
	t.locate(req)
	secret := make([]byte, 0, 256)
	if c.account != nil {
		secret = append(secret, c.account(req)...)
	} else {
		for _, credential := range c.credentials(make([]string, 0, 4), req) {
			secret = append(append(secret, credential...), 0)
		}
	}
	sum := sha256.Sum256(secret)
	t.account, t.identified = binary.BigEndian.Uint64(sum[:]), true

	if c.route != nil {
		t.verb = c.route(req)
	}
	if t.verb == "" {
		t.verb, t.path = cmp.Or(req.Method, http.MethodGet), req.URL.Path
	}
}

// mix extends a hash with text, by FNV-1a: every process must get the same result.
func mix(hash uint64, text string) uint64 {
	const prime = 1099511628211
	for i := range len(text) {
		hash = (hash ^ uint64(text[i])) * prime
	}
	return (hash ^ '/') * prime
}

var (
	usualCredentialHeaders = []string{"Authorization", "X-Api-Key", "Api-Key", "Apikey", "X-Auth-Token", "X-Api-Token", "X-Access-Token", "X-Shopify-Access-Token", "Private-Token"}
	usualCredentialParams  = []string{"access_token", "api_token", "api_key", "api-key", "apikey", "hapikey", "token", "key"}
)

// credentials appends to found whatever in req may say whose it is.
func (c *config) credentials(found []string, req *http.Request) []string {
	for name, values := range req.Header {
		isName := func(known string) bool { return len(known) == len(name) && strings.EqualFold(known, name) }
		if slices.ContainsFunc(usualCredentialHeaders, isName) || slices.ContainsFunc(c.credentialHeaders, isName) {
			found = append(found, values...)
		}
	}
	slices.Sort(found)
	// The rest are as often a page or a record, so each counts only if nothing better does.
	if len(found) > 0 {
		return found
	}
	for pair := range strings.SplitSeq(req.URL.RawQuery, "&") {
		name, value, _ := strings.Cut(pair, "=")
		if slices.Contains(usualCredentialParams, strings.ToLower(name)) {
			found = append(found, value)
		}
	}
	if req.URL.User != nil {
		found = append(found, req.URL.User.String())
	}
	if len(found) > 0 {
		return found
	}
	return append(found, req.Header["Cookie"]...)
}
