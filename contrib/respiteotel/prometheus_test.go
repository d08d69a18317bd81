package respiteotel_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/respite/respite"
	"github.com/respite/respite/contrib/respiteotel"
	"github.com/respite/respite/respitetest"
)

func TestPrometheusScrape(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	exporter, err := otelprom.New(otelprom.WithRegisterer(registry), otelprom.WithoutTargetInfo())
	require.NoError(t, err)
	r := newRig(t)
	r.Observer, err = respiteotel.New(respiteotel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))))
	require.NoError(t, err)

	upstream := httptest.NewServer(respitetest.New(respitetest.Statuses(502)))
	defer upstream.Close()
	r.trip(r.transport(upstream.Client().Transport), upstream.URL)
	const awkward = `a"} 1 \n{`
	for _, kind := range []respite.EventKind{
		respite.EventRetry, respite.EventWait, respite.EventRefused, respite.EventHedge,
		respite.EventProbe, respite.EventCircuitClosed, respite.EventFleetError,
	} {
		r.Observe(t.Context(), respite.Event{Kind: kind, Reason: awkward})
		r.Observe(t.Context(), respite.Event{Kind: kind, Reason: "\xff", Origin: "https://\xff"})
	}

	endpoint := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	defer endpoint.Close()
	resp, err := endpoint.Client().Get(endpoint.URL)
	require.NoError(t, err)
	defer resp.Body.Close()
	require.Equal(t, http.StatusOK, resp.StatusCode)
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(resp.Body)
	require.NoError(t, err)

	page, err := os.ReadFile("../../docs/opentelemetry.md")
	require.NoError(t, err)
	assert.Len(t, families, 13)
	for name := range families {
		assert.True(t, strings.Contains(string(page), "`"+name+"`"), "%s is not documented", name)
	}

	// values reads a counter or a gauge by one label.
	values := func(name, label string) map[string]float64 {
		found := map[string]float64{}
		for _, m := range families[name].GetMetric() {
			for _, pair := range m.GetLabel() {
				if pair.GetName() == label {
					found[pair.GetValue()] += m.GetCounter().GetValue() + m.GetGauge().GetValue()
				}
			}
		}
		return found
	}
	assert.Equal(t, map[string]float64{"502": 1}, values("respite_circuit_openings_total", "error_type"))
	assert.Equal(t, map[string]float64{"closed": 0, "half-open": 0, "open": 1}, values("respite_circuit_status", "respite_circuit_state"))
	assert.Equal(t, map[string]float64{awkward: 1, "_OTHER": 1}, values("respite_hedges_total", "respite_reason"))
}
