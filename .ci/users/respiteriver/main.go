// A user of the River module.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/respite/respite"
	"github.com/respite/respite/contrib/respiteriver"
	"github.com/respite/respite/respitetest"
)

func main() {
	opts, err := respiteriver.Plan{Backoff: respite.Ladder(time.Second), Steps: 3}.InsertOpts(nil)
	if err != nil {
		log.Fatal(err)
	}
	transport := respite.MustNew(respitetest.New(respitetest.Statuses(502)))
	job := &rivertype.JobRow{Attempt: 1, MaxAttempts: 5, CreatedAt: time.Now(), ScheduledAt: time.Now(), Metadata: opts.Metadata}
	err = new(respiteriver.Middleware).Work(context.Background(), job, func(ctx context.Context) error {
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "https://api.test", nil)
		_, err := transport.RoundTrip(req)
		return err
	})
	if snooze, ok := errors.AsType[*river.JobSnoozeError](err); !ok || snooze.Duration < 365*24*time.Hour {
		log.Fatal("a write of unknown outcome was not parked: ", err)
	}
	fmt.Println("respiteriver: parked")
}
