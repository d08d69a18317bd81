package respiteriver

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/respite/respite"
)

// uncheckedStart is UTC under another name. It marks a start that was drawn with
// no UniqueOpts in sight, on its way from a Plan to InsertMany, and is not stored.
var uncheckedStart = time.FixedZone("UTC", 0)

// drawStart keeps to the period of start, because River tells equal jobs apart
// by the period of their ScheduledAt.
func drawStart(start time.Time, window time.Duration, unique river.UniqueOpts) time.Time {
	if period := unique.ByPeriod; period > 0 {
		window = min(window, start.Truncate(period).Add(period).Sub(start)-1)
	}
	at := start.Add(respite.Spread(window))
	if reflect.ValueOf(unique).IsZero() { // River will use those of the job's args
		return at.In(uncheckedStart)
	}
	return at
}

var _ rivertype.JobInsertMiddleware = (*Middleware)(nil)

// InsertMany implements [rivertype.JobInsertMiddleware]. It refuses a job whose
// [Plan.Window] would defeat a UniqueOpts.ByPeriod that the plan could not see.
func (*Middleware) InsertMany(ctx context.Context, jobs []*rivertype.JobInsertParams,
	insert func(context.Context) ([]*rivertype.JobInsertResult, error),
) ([]*rivertype.JobInsertResult, error) {
	for _, job := range jobs {
		args, hasOpts := job.Args.(river.JobArgsWithInsertOpts)
		drawn := job.ScheduledAt != nil && job.ScheduledAt.Location() == uncheckedStart
		if drawn && hasOpts && args.InsertOpts().UniqueOpts.ByPeriod > 0 {
			return nil, fmt.Errorf("respiteriver: Plan.Window would defeat the UniqueOpts.ByPeriod of job kind %q: "+
				"give Plan.InsertOpts those UniqueOpts too", job.Kind)
		}
	}
	return insert(ctx)
}
