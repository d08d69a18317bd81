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
	transport := respite.MustNew(respitetest.New(respitetest.Statuses(429)))
	job := &rivertype.JobRow{Attempt: 1, MaxAttempts: 5, CreatedAt: time.Now(), ScheduledAt: time.Now(), Metadata: []byte("{}")}
	err := new(respiteriver.Middleware).Work(context.Background(), job, func(ctx context.Context) error {
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "https://api.test", nil)
		_, err := transport.RoundTrip(req)
		return err
	})
	if _, ok := errors.AsType[*river.JobSnoozeError](err); !ok {
		log.Fatal("not snoozed: ", err)
	}
	fmt.Println("respiteriver: snoozed")
}
