package respiteotel_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/respite/respite"
	"github.com/respite/respite/contrib/respiteotel"
	"github.com/respite/respite/respitetest"
)

// With otelhttp inside, each attempt is a span, and respite's events go on the caller's.
func Example() {
	observer, err := respiteotel.New()
	if err != nil {
		log.Fatal(err)
	}
	transport := respite.MustNew(otelhttp.NewTransport(nil), respite.WithObserver(observer.Observe))
	if _, err := observer.Watch(transport); err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: transport}

	upstream := httptest.NewServer(respitetest.New(respitetest.Statuses(502, 200)))
	defer upstream.Close()
	resp, err := client.Get(upstream.URL)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status, "at attempt", respite.Attempts(resp))
	// Output: 200 OK at attempt 2
}

func Example_prometheus() {
	registry := prometheus.NewRegistry()
	exporter, err := otelprom.New(otelprom.WithRegisterer(registry), otelprom.WithoutScopeInfo())
	if err != nil {
		log.Fatal(err)
	}
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))
	observer, err := respiteotel.New(respiteotel.WithMeterProvider(provider))
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	transport := respite.MustNew(respitetest.New(respitetest.Statuses(502, 502, 200)), respite.WithObserver(observer.Observe))
	if _, err := observer.Watch(transport); err != nil {
		log.Fatal(err)
	}
	resp, err := (&http.Client{Transport: transport}).Get("https://crm.test/contacts?token=hunter2")
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()

	scrape := httptest.NewRecorder()
	mux.ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "respite_attempt_duration_seconds_count") || strings.HasPrefix(line, "respite_circuit_status") {
			fmt.Print(line)
		}
	}
	// Output:
	// respite_attempt_duration_seconds_count{http_request_method="GET",http_response_status_code="200",server_address="crm.test",server_port="443"} 1
	// respite_attempt_duration_seconds_count{error_type="502",http_request_method="GET",http_response_status_code="502",respite_reason="server error",server_address="crm.test",server_port="443"} 2
	// respite_circuit_status{respite_circuit_state="closed",server_address="crm.test",server_port="443"} 1
	// respite_circuit_status{respite_circuit_state="half-open",server_address="crm.test",server_port="443"} 0
	// respite_circuit_status{respite_circuit_state="open",server_address="crm.test",server_port="443"} 0
}
