package respiteredis_test

import (
	"log"
	"log/slog"
	"net/http"

	"github.com/redis/go-redis/v9"

	"github.com/respite/respite"
	"github.com/respite/respite/contrib/respiteredis"
)

func Example() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer rdb.Close()

	fleet, err := respiteredis.New(rdb)
	if err != nil {
		log.Print(err)
		return
	}
	defer fleet.Close()

	client := &http.Client{Transport: respite.MustNew(nil,
		respite.WithFleet(fleet),
		respite.WithSharedRateLimit(100, 10), // optional: for all processes together
		respite.WithLogger(slog.Default()),
	)}

	if resp, err := client.Get("http://localhost:8080/contacts"); err == nil {
		resp.Body.Close()
	}
}
