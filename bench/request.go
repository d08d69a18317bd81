package bench

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	callDeadline = 30 * time.Second
	jobDeadline  = time.Hour
	mainToken    = "Bearer main"
	smallBody    = `{"name":"Ada"}`
)

// A request is what a caller asks for.
type request struct {
	method, path, token, body string
	deadline                  time.Duration // 0 for none
}

// send makes the call and reports whether it ended in a 200.
func (r request) send(ctx context.Context, rt http.RoundTripper) bool {
	if r.deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.deadline)
		defer cancel()
	}
	var body io.Reader
	if r.body != "" {
		body = strings.NewReader(r.body)
	}
	req, err := http.NewRequestWithContext(ctx, r.method, "https://api.example.com"+r.path, body)
	if err != nil {
		panic(err) // every path is made in this package
	}
	req.Header.Set("Authorization", r.token)
	return succeeded(rt.RoundTrip(req))
}

func succeeded(resp *http.Response, err error) bool {
	if err != nil {
		return false
	}
	resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

// A source makes a caller's nth request.
type source func(n int) request

// records returns PUTs, each to a different record of the route.
func (s shape) records(route string) source {
	return func(n int) request {
		return request{http.MethodPut, s.path(route, n), mainToken, smallBody, callDeadline}
	}
}

// jobs is records with a batch's deadline.
func (s shape) jobs(route string) source { return s.records(route).within(jobDeadline) }

// searches returns GETs that differ only in their query.
func (s shape) searches() source {
	return func(n int) request {
		return request{http.MethodGet, s.searchPath() + "?q=" + spell(n), mainToken, "", callDeadline}
	}
}

// queries returns a batch's POSTs, all to one URL.
func queries(n int) request {
	return request{http.MethodPost, "/graphql", mainToken, `{"query":"{contact(id:` + strconv.Itoa(n) + `){name}}"}`, jobDeadline}
}

// within changes the deadline.
func (next source) within(deadline time.Duration) source {
	return func(n int) request {
		r := next(n)
		r.deadline = deadline
		return r
	}
}

// fromTenants spreads the requests at random over tokens other than the main one.
func (next source) fromTenants(tenants int) source {
	return func(n int) request {
		r := next(n)
		r.token = "Bearer tenant-" + strconv.FormatUint(scramble(-n)%uint64(tenants), 10)
		return r
	}
}

func fromMainToken(req *http.Request) bool { return req.Header.Get("Authorization") == mainToken }
