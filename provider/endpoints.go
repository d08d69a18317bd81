package provider

import (
	"cmp"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/respite/respite"
)

// endpoints are some of an API's operations. Taking any other for one of them could
// duplicate a write, so a request that could be read in two ways matches none.
type endpoints struct {
	// method is POST if empty.
	method string
	// paths are [path.Match] patterns, in which * is one segment.
	paths []string
	// root, if set, allows a base path: the API's own begins at the first
	// segment that root accepts. What follows may hold any name of the user's.
	root func(segment string) bool
	// unless is a query parameter that turns a read into something more.
	unless string
	// only, if set, must accept the request too.
	only func(*http.Request) bool
}

// safeToRepeat declares all of the given endpoints idempotent.
func safeToRepeat(sets ...endpoints) respite.Option {
	return respite.WithIdempotent(func(req *http.Request) bool {
		return slices.ContainsFunc(sets, func(e endpoints) bool { return e.match(req) })
	})
}

// match reports whether req is to one of the endpoints.
func (e endpoints) match(req *http.Request) bool {
	if req.Method != cmp.Or(e.method, http.MethodPost) || req.Header.Get("X-Http-Method-Override") != "" || !isPlain(req.URL) {
		return false
	}
	own := e.ownPath(req.URL)
	return slices.ContainsFunc(e.paths, func(pattern string) bool {
		matched, _ := path.Match(pattern, own) // the patterns are constants
		return matched
	}) && !mayHaveParam(req.URL, e.unless) && (e.only == nil || e.only(req))
}

// ownPath is u's path without a base path or a trailing slash.
func (e endpoints) ownPath(u *url.URL) string {
	rest := strings.TrimSuffix(u.Path, "/")
	if e.root == nil {
		return rest
	}
	for len(rest) > 1 {
		segment, _, _ := strings.Cut(rest[1:], "/")
		if e.root(segment) {
			return rest
		}
		rest = rest[1+len(segment):]
	}
	return ""
}

// isPlain reports whether every server and proxy will split u's path alike.
func isPlain(u *url.URL) bool {
	trimmed := strings.TrimSuffix(u.Path, "/")
	return u.Opaque == "" && path.IsAbs(trimmed) && path.Clean(trimmed) == trimmed &&
		strings.Count(u.EscapedPath(), "/") == strings.Count(u.Path, "/")
}

func mayHaveParam(u *url.URL, name string) bool {
	if name == "" || u.RawQuery == "" {
		return false
	}
	params, err := url.ParseQuery(u.RawQuery)
	for given := range params {
		if strings.EqualFold(given, name) {
			return true
		}
	}
	return err != nil
}

func oneOf(words ...string) func(string) bool {
	return func(word string) bool { return slices.Contains(words, word) }
}
