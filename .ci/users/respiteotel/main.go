// A user of the OpenTelemetry module.
package main

import (
	"fmt"
	"log"
	"net/http"

	"github.com/respite/respite"
	"github.com/respite/respite/contrib/respiteotel"
	"github.com/respite/respite/respitetest"
)

func main() {
	observer, err := respiteotel.New()
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: respite.MustNew(respitetest.New(respitetest.Statuses(503, 200)), respite.WithObserver(observer.Observe))}
	resp, err := client.Get("https://api.test")
	if err != nil || resp.StatusCode != http.StatusOK {
		log.Fatal(resp, err)
	}
	fmt.Println("respiteotel: attempts:", respite.Attempts(resp))
}
