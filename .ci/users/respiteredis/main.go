// A user of the Redis module, whose Redis is down.
package main

import (
	"fmt"
	"log"
	"net/http"

	"github.com/redis/go-redis/v9"

	"github.com/respite/respite"
	"github.com/respite/respite/contrib/respiteredis"
	"github.com/respite/respite/respitetest"
)

func main() {
	fleet, err := respiteredis.New(redis.NewClient(&redis.Options{Network: "unix", Addr: "no-such.sock"}))
	if err != nil {
		log.Fatal(err)
	}
	defer fleet.Close()
	client := &http.Client{Transport: respite.MustNew(respitetest.New(respitetest.Statuses(503, 200)), respite.WithFleet(fleet))}
	resp, err := client.Get("https://api.test")
	if err != nil || resp.StatusCode != http.StatusOK {
		log.Fatal(resp, err)
	}
	fmt.Println("respiteredis: attempts:", respite.Attempts(resp))
}
