package provider

import (
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
)

// endpoints are some of an API's operations. Taking a write for a read would
// duplicate it, so a request that could be read in two ways matches none.
type endpoints struct {
	// paths are [path.Match] patterns, in which * is one segment.
	paths []string
	// root, if set, allows a base path: the API's own begins at the first
	// segment that root accepts. What follows may hold any name of the user's.
	root func(segment string) bool
	// unless is a query parameter that turns a read into something more.
	unless string
}

// posted reports whether req is a POST to one of the endpoints.
func (e endpoints) posted(req *http.Request) bool {
	if req.Method != http.MethodPost || req.Header.Get("X-Http-Method-Override") != "" || !isPlain(req.URL) {
		return false
	}
	own := e.ownPath(req.URL)
	return slices.ContainsFunc(e.paths, func(pattern string) bool {
		matched, _ := path.Match(pattern, own) // the patterns are constants
		return matched
	}) && !mayHaveParam(req.URL, e.unless)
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
