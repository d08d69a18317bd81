package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// instant is a base that does no I/O and allocates nothing: it answers with a
// response that belongs to the caller, which it finds in the context.
type instant struct {
	status int
	calls  *atomic.Int64            // counted only if set, since parallel callers would contend
	used   map[string]*atomic.Int64 // of each host's quota; nil for no quota headers
	resets []string
}

const (
	quotaLimit  = 2_000_000_000
	quotaDigits = 10
	windowCalls = 1 << 18 // after which a new window opens, to bound countdown
)

// countdown holds every value of X-RateLimit-Remaining in turn, ready to slice.
var countdown = sync.OnceValue(func() string {
	var b []byte
	for n := range int64(windowCalls) {
		b = strconv.AppendInt(b, quotaLimit-1-n, 10)
	}
	return string(b)
})

func newInstant(hosts int, quota bool) *instant {
	base := &instant{status: http.StatusOK}
	if quota {
		base.used = map[string]*atomic.Int64{}
		for n := range hosts {
			base.used[hostName(n)] = new(atomic.Int64)
		}
		for n := range int64(1024) {
			base.resets = append(base.resets, strconv.FormatInt(time.Now().Add(time.Hour).Unix()+n, 10))
		}
	}
	return base
}

func hostName(n int) string { return fmt.Sprintf("api%d.example.com", n) }

func (base *instant) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		_, err := io.Copy(io.Discard, req.Body)
		req.Body.Close()
		if err != nil {
			return nil, err
		}
	}
	if base.calls != nil {
		base.calls.Add(1)
	}
	c := req.Context().Value(callerKey{}).(*caller)
	c.resp.StatusCode, c.resp.Body, c.resp.Request = base.status, http.NoBody, req
	if base.used != nil {
		n := int(base.used[req.URL.Host].Add(1) - 1)
		c.remaining[0] = countdown()[n%windowCalls*quotaDigits:][:quotaDigits]
		c.reset[0] = base.resets[n/windowCalls%len(base.resets)]
	}
	return &c.resp, nil
}

// A load is a kind of request.
type load struct {
	name    string
	size    int // of a POST's body; 0 is a GET
	getBody bool
}

type callerKey struct{}

// A caller is one goroutine's requests, body and response, made once and reused.
type caller struct {
	requests []*http.Request
	next     int

	payload []byte
	reader  bytes.Reader
	body    io.ReadCloser

	resp             http.Response
	remaining, reset [1]string
}

func newCaller(l load, hosts int, quota bool) *caller {
	c := &caller{payload: make([]byte, l.size)}
	c.resp.Header = http.Header{"Content-Type": {"application/json"}, "Date": {time.Now().UTC().Format(http.TimeFormat)}}
	if quota {
		c.resp.Header.Set("X-RateLimit-Limit", strconv.Itoa(quotaLimit))
		c.resp.Header["X-Ratelimit-Remaining"], c.resp.Header["X-Ratelimit-Reset"] = c.remaining[:], c.reset[:]
	}
	method := http.MethodGet
	var getBody func() (io.ReadCloser, error)
	switch {
	case l.getBody: // as http.NewRequest sets up a bytes.Reader
		method, c.body = http.MethodPost, io.NopCloser(&c.reader)
		getBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(c.payload)), nil }
	case l.size > 0: // a stream, which can only be read
		method, c.body = http.MethodPost, io.NopCloser(struct{ io.Reader }{&c.reader})
	}
	ctx := context.WithValue(context.Background(), callerKey{}, c)
	for n := range max(hosts, 256) {
		req, err := http.NewRequestWithContext(ctx, method, "https://"+hostName(n%hosts)+numeric.path(contacts, n), nil)
		if err != nil {
			panic(err)
		}
		req.Header.Set("Authorization", "Bearer 3f9c1e7a5b2d48069e1f7c3a5d8b2e4f6a0c9d17")
		req.ContentLength, req.GetBody = int64(l.size), getBody
		c.requests = append(c.requests, req)
	}
	return c
}

// call sends the next request and reports whether it got a 200.
func (c *caller) call(rt http.RoundTripper) bool {
	req := c.requests[c.next]
	if c.next++; c.next == len(c.requests) {
		c.next = 0
	}
	c.reader.Reset(c.payload)
	req.Body = c.body // some peers replace it
	return succeeded(rt.RoundTrip(req))
}
