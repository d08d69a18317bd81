package respiteotel_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/respite/respite"
	"github.com/respite/respite/respitetest"
)

func TestAttributes(t *testing.T) {
	for _, test := range []struct {
		event respite.Event
		want  string
	}{
		{respite.Event{Origin: "http://api.test"}, "server.address=api.test,server.port=80"},
		{respite.Event{Origin: "https://[::1]:9200"}, "server.address=::1,server.port=9200"},
		{respite.Event{Origin: "ftp://api.test"}, "server.address=api.test"},
		{respite.Event{Origin: "https://" + strings.Repeat("a", 300)}, "server.address=_OTHER"},
		{respite.Event{Origin: "https://\xff"}, "server.address=_OTHER"},

		{respite.Event{Method: "QUERY"}, "http.request.method=QUERY"},
		{respite.Event{Method: "PROPFIND"}, "http.request.method=_OTHER"},
		{respite.Event{Method: "get"}, "http.request.method=_OTHER"},

		{respite.Event{Status: 304}, "http.response.status_code=304"},
		{respite.Event{Status: 404}, "error.type=404,http.response.status_code=404"},
		{respite.Event{Status: 999}, "error.type=_OTHER"},
		{respite.Event{Status: 503, Err: io.EOF}, "error.type=connection_lost,http.response.status_code=503"},

		{respite.Event{Err: fmt.Errorf("wrapped: %w", context.DeadlineExceeded)}, "error.type=timeout"},
		{respite.Event{Err: &net.OpError{Op: "read", Err: os.ErrDeadlineExceeded}}, "error.type=timeout"},
		{respite.Event{Err: context.Canceled}, "error.type=canceled"},
		{respite.Event{Err: &net.OpError{Op: "dial", Err: &net.DNSError{}}}, "error.type=dns"},
		{respite.Event{Err: &tls.CertificateVerificationError{}}, "error.type=tls"},
		{respite.Event{Err: &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}}, "error.type=connect"},
		{respite.Event{Err: &net.OpError{Op: "read", Err: syscall.ECONNRESET}}, "error.type=connection_lost"},
		{respite.Event{Err: errors.New("odd")}, "error.type=_OTHER"},

		{respite.Event{Reason: "index locked"}, "respite.reason=index locked"},
		{respite.Event{Reason: "two\nlines"}, "respite.reason=_OTHER"},
		{respite.Event{Reason: respite.Reason(strings.Repeat("a", 65))}, "respite.reason=_OTHER"},
	} {
		r := newRig(t)
		test.event.Kind = respite.EventAttempt
		r.Observe(t.Context(), test.event)
		assert.Equal(t, counts{test.want: 1}, r.by("respite.attempt.duration", ""))
	}
}

func TestKnownMethodsFromTheEnvironment(t *testing.T) {
	t.Setenv("OTEL_INSTRUMENTATION_HTTP_KNOWN_METHODS", "GET, PROPFIND")
	r := newRig(t)
	for _, method := range []string{"GET", "PROPFIND", "POST"} {
		r.Observe(t.Context(), respite.Event{Kind: respite.EventAttempt, Method: method})
	}
	assert.Equal(t, counts{"GET": 1, "PROPFIND": 1, "_OTHER": 1}, r.by("respite.attempt.duration", "http.request.method"))
}

func TestOriginsAndReasonsAreBounded(t *testing.T) {
	r := newRig(t)
	talkative := respite.WithPolicy(func(o respite.Outcome, v respite.Verdict) respite.Verdict {
		v.Reason = respite.Reason("seen " + o.Request.URL.Host)
		return v
	})
	transport := r.transport(respitetest.New(respitetest.Statuses(200)), talkative)
	var group sync.WaitGroup
	for i := range 500 {
		group.Go(func() {
			assert.NoError(t, r.call(t.Context(), transport, "GET", fmt.Sprintf("https://tenant%d.test", i)))
		})
	}
	group.Wait()

	origins, reasons := r.by("respite.attempt.duration", "server.address"), r.by("respite.attempt.duration", "respite.reason")
	assert.Len(t, origins, 100+1)
	assert.EqualValues(t, 500-100, origins["_OTHER"])
	assert.Len(t, reasons, 32+1)
	assert.EqualValues(t, 500-32, reasons["_OTHER"])

	// respite's own reasons still have their places.
	for _, reply := range []respitetest.Reply{{Status: 429}, {Status: 425}, {Status: 408}, {Status: 502}, {Drop: true}, {Unreachable: true}} {
		_ = r.call(t.Context(), r.transport(respitetest.New(respitetest.Sequence(reply)), respite.WithMaxAttempts(1)), "GET", api)
	}
	reasons = r.by("respite.attempt.duration", "respite.reason")
	require.Len(t, reasons, 32+1+6)
	assert.EqualValues(t, 500-32, reasons["_OTHER"])
}
