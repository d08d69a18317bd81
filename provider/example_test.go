package provider_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/respite/respite"
	"github.com/respite/respite/provider"
	"github.com/respite/respite/respitetest"
)

func Example() {
	base := respitetest.New(respitetest.Statuses(502, 200, 502))

	client := &http.Client{
		Transport: respite.MustNew(base, provider.Elasticsearch(), respite.WithMaxAttempts(4)),
	}

	for _, path := range []string{"/books/_search", "/books/_doc"} {
		resp, err := client.Post("http://localhost:9200"+path, "application/json", nil)
		if err != nil {
			log.Fatal(err)
		}
		resp.Body.Close()
		fmt.Println(path, resp.StatusCode, "on attempt", respite.Attempts(resp))
	}
	// Output:
	// /books/_search 200 on attempt 2
	// /books/_doc 502 on attempt 1
}

// A spent daily quota tells a queued job to come back, not that it has failed.
func ExampleHubSpot() {
	base := respitetest.New(respitetest.Sequence(respitetest.Reply{Status: 429, Body: `{"policyName":"DAILY"}`}))
	client := &http.Client{Transport: respite.MustNew(base, provider.HubSpot())}

	ctx, release := respite.NoWait(context.Background(), 1)
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "https://api.hubapi.com/crm/v3/objects/contacts", nil)
	resp, err := client.Do(req)
	if err != nil {
		log.Fatal(err)
	}
	resp.Body.Close()

	result := release.Result()
	fmt.Println(result.Fate, "-", result.Reason, "-", result.After >= time.Hour)
	// Output: later - daily quota - true
}
