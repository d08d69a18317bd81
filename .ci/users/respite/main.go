// A user of the root module.
package main

import (
	"fmt"
	"log"
	"net/http"

	"github.com/respite/respite"
	"github.com/respite/respite/provider"
	"github.com/respite/respite/respitetest"
)

func main() {
	client := &http.Client{Transport: respite.MustNew(respitetest.New(respitetest.Statuses(503, 200)), provider.GitHub())}
	resp, err := client.Get("https://api.test")
	if err != nil || resp.StatusCode != http.StatusOK {
		log.Fatal(resp, err)
	}
	fmt.Println("respite: attempts:", respite.Attempts(resp))
}
