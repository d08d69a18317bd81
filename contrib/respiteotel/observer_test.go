package respiteotel_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel"

	"github.com/respite/respite"
	"github.com/respite/respite/contrib/respiteotel"
	"github.com/respite/respite/respitetest"
)

const (
	api    = "https://api.test/contacts"
	server = "server.address=api.test,server.port=443"
)

var everySecond = respite.WithBackoff(respite.Ladder(time.Second).WithJitter(respite.NoJitter))

func TestRetriedCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		up := respitetest.New(respitetest.Sequence(respitetest.Reply{Status: 502, Delay: time.Second / 4}, respitetest.Reply{Delay: time.Second / 2}))
		require.NoError(t, r.call(t.Context(), r.transport(up, everySecond), "GET", api))

		const failed = "error.type=502,http.request.method=GET,http.response.status_code=502,"
		assert.Equal(t, counts{
			failed + "respite.reason=server error," + server:                  1,
			"http.request.method=GET,http.response.status_code=200," + server: 1,
		}, r.by("respite.attempt.duration", ""))
		assert.InDelta(t, 0.75, r.seconds("respite.attempt.duration"), 1e-9)
		assert.InDelta(t, 1, r.seconds("respite.retry.delay"), 1e-9)
		assert.Equal(t, []string{
			"respite.attempt " + failed + "respite.duration=0.25,respite.reason=server error," + server,
			"respite.retry " + failed + "respite.duration=1,respite.reason=server error," + server,
			"respite.attempt http.request.method=GET,http.request.resend_count=1,http.response.status_code=200,respite.duration=0.5," + server,
		}, r.spanEvents())
	})
}

func TestHealthyCallAddsNothingToItsSpan(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.call(t.Context(), r.transport(respitetest.New(respitetest.Statuses(200))), "GET", api))
	assert.Equal(t, counts{"200": 1}, r.by("respite.attempt.duration", "http.response.status_code"))
	assert.Empty(t, r.spanEvents())
}

func TestWaitRefusalAndGiveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		transport := r.transport(respitetest.New(respitetest.Statuses(200, 500)), respite.WithRateLimit(0.5, 1))
		require.NoError(t, r.call(t.Context(), transport, "POST", api))
		require.NoError(t, r.call(t.Context(), transport, "POST", api))
		hurried, _ := respite.NoWait(t.Context(), 1)
		require.ErrorIs(t, r.call(hurried, transport, "POST", api), respite.ErrLimited)

		assert.Equal(t, counts{"local rate limit": 1}, r.by("respite.wait.duration", "respite.reason"))
		assert.InDelta(t, 2, r.seconds("respite.wait.duration"), 1e-6)
		assert.Equal(t, counts{"not safe to send again": 1}, r.by("respite.give_ups", "respite.reason"))
		assert.Equal(t, counts{"local rate limit": 1}, r.by("respite.refusals", "respite.reason"))
	})
}

func TestHedge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		up := respitetest.New(respitetest.Sequence(respitetest.Hang, respitetest.Reply{}))
		require.NoError(t, r.call(t.Context(), r.transport(up, respite.WithHedging(respite.Hedging{After: time.Second})), "GET", api))
		assert.Equal(t, counts{"GET": 1}, r.by("respite.hedges", "http.request.method"))
	})
}

func TestFleetErrorHasNoRequest(t *testing.T) {
	r := newRig(t)
	r.Observe(t.Context(), respite.Event{Kind: respite.EventFleetError, Reason: "using local state", Err: errors.New("redis://:hunter2@cache")})
	assert.Equal(t, counts{"error.type=_OTHER,respite.reason=using local state": 1}, r.by("respite.fleet.errors", ""))
}

func TestUnknownKindIsIgnored(t *testing.T) {
	r := newRig(t)
	r.Observe(t.Context(), respite.Event{Kind: "from a later version"})
	assert.Empty(t, r.collect())
}

func TestAroundOtelhttp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		base := otelhttp.NewTransport(respitetest.New(respitetest.Statuses(502, 200)),
			otelhttp.WithMeterProvider(r.meters), otelhttp.WithTracerProvider(r.traces))
		require.NoError(t, r.call(t.Context(), r.transport(base), "GET", api))

		for _, name := range []string{"http.client.request.duration", "respite.attempt.duration"} {
			assert.Equal(t, counts{"502": 1, "200": 1}, r.by(name, "http.response.status_code"), name)
			assert.Equal(t, counts{"api.test": 2}, r.by(name, "server.address"), name)
		}
		spans := r.spans.Ended()
		require.Len(t, spans, 3, "one for each attempt, and the caller's")
		assert.Len(t, spans[2].Events(), 3)
	})
}

func TestInsideOtelhttp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		transport := otelhttp.NewTransport(r.transport(respitetest.New(respitetest.Statuses(502, 200))),
			otelhttp.WithMeterProvider(r.meters), otelhttp.WithTracerProvider(r.traces))
		require.NoError(t, r.call(t.Context(), transport, "GET", api))

		assert.Equal(t, counts{"200": 1}, r.by("http.client.request.duration", "http.response.status_code"))
		spans := r.spans.Ended()
		require.Len(t, spans, 2, "otelhttp's, and the caller's")
		assert.Len(t, spans[0].Events(), 3)
	})
}

// failing is a base transport that has only this error.
type failing struct{ err error }

func (f failing) RoundTrip(*http.Request) (*http.Response, error) { return nil, f.err }

func TestNoSecretIsRecorded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		for _, base := range []http.RoundTripper{
			respitetest.New(respitetest.Sequence(respitetest.Reply{Status: 429, Body: "secret-body"}.With("Set-Cookie", "secret-cookie"))),
			failing{errors.New("token endpoint said secret-token")},
		} {
			_ = r.call(t.Context(), r.transport(base), "GET", "https://secret-user:secret-password@api.test/secret-path?key=secret-key#secret-fragment")
		}
		for _, recorded := range []string{fmt.Sprintf("%+v", r.collect()), strings.Join(r.spanEvents(), "\n")} {
			assert.Contains(t, recorded, "api.test")
			assert.NotContains(t, recorded, "secret")
		}
	})
}

func TestGlobalProviderIsTheDefault(t *testing.T) {
	r := newRig(t)
	otel.SetMeterProvider(r.meters)
	observer, err := respiteotel.New()
	require.NoError(t, err)
	observer.Observe(t.Context(), respite.Event{Kind: respite.EventHedge, Method: "GET"})
	assert.Equal(t, counts{"GET": 1}, r.by("respite.hedges", "http.request.method"))
}

func TestBadInput(t *testing.T) {
	for want, opt := range map[string]respiteotel.Option{
		"respiteotel: WithMeterProvider: nil provider": respiteotel.WithMeterProvider(nil),
		"respiteotel: WithMaxOrigins: -1 is negative":  respiteotel.WithMaxOrigins(-1),
		"respiteotel: nil Option":                      nil,
	} {
		_, err := respiteotel.New(opt)
		assert.EqualError(t, err, want)
	}
	_, err := newRig(t).Watch(nil)
	assert.EqualError(t, err, "respiteotel: Watch: nil transport")
}
