package respiteriver_test

import (
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/respite/respite"
	"github.com/respite/respite/contrib/respiteriver"
)

func TestPlanKeepsTheCallersOptions(t *testing.T) {
	const metadata = `{"tenant":9007199254740993}`
	base := &river.InsertOpts{Queue: "crm", Metadata: []byte(metadata)}
	opts := planned(t, respiteriver.Plan{
		Backoff: exactly(time.Microsecond, time.Second), Steps: 3, SafeToRerun: true,
		RetryUntil: time.Date(2126, 3, 1, 13, 0, 0, 0, time.FixedZone("", 3600)),
	}, base)

	want := `{"respite":{"v":1,"ladder_ms":[1,1000,1000],"retry_until":"2126-03-01T12:00:00Z","safe_to_rerun":true},"tenant":9007199254740993}`
	assert.Equal(t, &river.InsertOpts{Queue: "crm", Metadata: []byte(want)}, opts)
	assert.Equal(t, metadata, string(base.Metadata))
}

func TestPlanDrawsForEachJob(t *testing.T) {
	start := time.Now().Add(day)
	plan := respiteriver.Plan{Backoff: respite.Ladder(time.Hour), Steps: 4, Window: time.Hour}
	ladders, quarters := map[string]bool{}, map[time.Duration]int{}
	for range 400 {
		opts := planned(t, plan, &river.InsertOpts{ScheduledAt: start})
		ladders[gjson.GetBytes(opts.Metadata, "respite.ladder_ms").Raw] = true
		assert.WithinRange(t, opts.ScheduledAt, start, start.Add(time.Hour))
		quarters[opts.ScheduledAt.Sub(start).Truncate(15*time.Minute)]++
	}
	assert.Len(t, ladders, 400)
	assert.Len(t, quarters, 4)
}

func TestPlanRejectsBadInput(t *testing.T) {
	for phrase, plan := range map[string]respiteriver.Plan{
		"not 0":         {Backoff: exactly(time.Second)},
		"not 101":       {Backoff: exactly(time.Second), Steps: 101},
		"not -1":        {Steps: -1},
		"missing":       {Steps: 3},
		"bad arguments": {Backoff: respite.Exponential(time.Hour, time.Second), Steps: 3},
		"a year":        {Backoff: exactly(400 * day), Steps: 1},
		"Window":        {Window: -time.Second},
		"RetryUntil":    {RetryUntil: time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)},
	} {
		_, err := plan.InsertOpts(nil)
		assert.ErrorContains(t, err, phrase)
	}
	for _, metadata := range []string{`[]`, `null`, `{"a":`} {
		_, err := respiteriver.Plan{}.InsertOpts(stored(metadata))
		assert.ErrorContains(t, err, "not a JSON object")
	}
}

type hourlyArgs struct{}

func (hourlyArgs) Kind() string { return "hourly" }

func (hourlyArgs) InsertOpts() river.InsertOpts {
	return river.InsertOpts{UniqueOpts: river.UniqueOpts{ByPeriod: 15 * time.Minute}}
}

func TestWindowKeepsJobsUnique(t *testing.T) {
	client, err := river.NewClient(newSQLite(t), &river.Config{Middleware: []rivertype.Middleware{defaults}})
	require.NoError(t, err)
	plan, base := respiteriver.Plan{Window: time.Hour}, hourlyArgs{}.InsertOpts()
	base.ScheduledAt = time.Date(2126, 3, 1, 12, 5, 0, 0, time.UTC)
	ids := map[int64]bool{}
	for range 20 {
		inserted, err := client.Insert(t.Context(), hourlyArgs{}, planned(t, plan, &base))
		require.NoError(t, err)
		ids[inserted.Job.ID] = true
	}
	assert.Len(t, ids, 1)

	_, err = client.Insert(t.Context(), hourlyArgs{}, planned(t, plan, nil))
	assert.ErrorContains(t, err, "give Plan.InsertOpts those UniqueOpts")
	_, err = client.Insert(t.Context(), hourlyArgs{}, &river.InsertOpts{ScheduledAt: time.Now().UTC()})
	assert.NoError(t, err)
	_, err = client.Insert(t.Context(), choreArgs{}, planned(t, plan, nil))
	assert.NoError(t, err)
}
