// Package respitetest is a scripted upstream for testing HTTP clients.
//
// An [Upstream] is both a handler, for [net/http/httptest.NewServer], and a
// transport that needs no network, for [testing/synctest].
package respitetest

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	maxBody     = 64 << 20 // a larger request is dropped
	maxRecorded = 100_000  // later requests are only counted
)

// A Request is what an [Upstream] received.
type Request struct {
	At     time.Duration // since New
	Method string
	URL    *url.URL
	Header http.Header
	Body   []byte
	Reply  Reply // once the script has chosen it
}

// An Upstream answers by a [Script], and records the first 100,000 requests.
// One whose body breaks off, or is over 64 MiB, is dropped unrecorded.
// It is safe for concurrent use.
type Upstream struct {
	start time.Time

	mu       sync.Mutex
	script   Script
	received []Request
	count    int
}

// New returns an upstream whose clock starts now.
func New(script Script) *Upstream {
	return &Upstream{start: time.Now(), script: script}
}

// Received returns the requests so far, in the order of their arrival.
func (u *Upstream) Received() []Request {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Clone(u.received)
}

// Count returns the number of requests so far.
func (u *Upstream) Count() int {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.count
}

// ServeHTTP answers over a real connection.
func (u *Upstream) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	reply, err := u.answer(req)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), reply.Header)
	w.WriteHeader(reply.Status)
	_, _ = io.WriteString(w, reply.Body)
}

// RoundTrip answers in memory, with the errors that net/http would give.
func (u *Upstream) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	reply, err := u.answer(req)
	if err != nil {
		return nil, err
	}
	resp := &http.Response{
		Status: fmt.Sprintf("%d %s", reply.Status, http.StatusText(reply.Status)), StatusCode: reply.Status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: http.Header{}, Body: http.NoBody, ContentLength: int64(len(reply.Body)), Request: req,
	}
	for name, values := range reply.Header {
		resp.Header[http.CanonicalHeaderKey(name)] = slices.Clone(values)
	}
	if reply.Body != "" {
		resp.Body = io.NopCloser(strings.NewReader(reply.Body))
	}
	return resp, nil
}

func (u *Upstream) answer(req *http.Request) (Reply, error) {
	ctx := req.Context()
	if ctx.Err() != nil {
		return Reply{}, context.Cause(ctx)
	}
	r := Request{Method: req.Method, URL: new(*req.URL), Header: req.Header.Clone()}
	if req.Body != nil {
		var err error
		if r.Body, err = io.ReadAll(http.MaxBytesReader(nil, req.Body, maxBody)); err != nil {
			return Reply{}, err
		}
	}
	reply := u.choose(r)
	if reply.Delay > 0 {
		select {
		case <-time.After(reply.Delay):
		case <-ctx.Done():
			return reply, context.Cause(ctx)
		}
	}
	switch {
	case reply.Unreachable:
		return reply, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	case reply.Drop:
		return reply, io.EOF
	}
	return reply, nil
}

func (u *Upstream) choose(r Request) Reply {
	u.mu.Lock()
	defer u.mu.Unlock()
	r.At = time.Since(u.start)
	r.Reply = u.script(r)
	if !r.Reply.Drop && !r.Reply.Unreachable {
		r.Reply.Status = cmp.Or(r.Reply.Status, http.StatusOK)
	}
	if u.count++; u.count <= maxRecorded {
		u.received = append(u.received, r)
	}
	return r.Reply
}
