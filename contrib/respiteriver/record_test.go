package respiteriver_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"
	"github.com/stretchr/testify/assert"
	"github.com/tidwall/gjson"

	"github.com/respite/respite/respitetest"
)

// version1 is in users' databases. Never edit it; add a sample for a new version.
const version1 = `{
  "v": 1,
  "ladder_ms": [18250, 41007, 3600000],
  "retry_until": "2126-03-01T12:00:00Z",
  "safe_to_rerun": true,
  "waiting_since": "2026-03-01T09:30:00.25Z"
}`

func TestStoredMetadata(t *testing.T) {
	t.Parallel()
	onEachDatabase(t, map[string]func(*testing.T, queue){
		"version 1 is read, and written back": func(t *testing.T, q queue) {
			run := q(t, defaults, stored(`{"tenant":9007199254740993,"respite":`+version1+`}`))
			for i, ms := range []time.Duration{18250, 41007, 3600000} {
				r := run(newSDK(respitetest.Statuses(201, 500)).calls(nil, post, get))
				r.assertSnoozed(t, i+1, ms*time.Millisecond, ms*time.Millisecond)
				assert.JSONEq(t, version1, gjson.GetBytes(r.Metadata, "respite").Raw)
				assert.Equal(t, "9007199254740993", gjson.GetBytes(r.Metadata, "tenant").Raw)
			}
		},
		"waiting is timed from the first of an unbroken run of snoozes": func(t *testing.T, q queue) {
			since := func(r ran) time.Time { return gjson.GetBytes(r.Metadata, "respite.waiting_since").Time() }
			run, sick := q(t, defaults, nil), failing().calls(nil, get)
			first := run(sick)
			assert.WithinRange(t, since(first), first.before, first.after)
			assert.Equal(t, since(first), since(run(sick)))
			assert.Zero(t, since(run(func(context.Context) error { return river.JobSnooze(30 * day) })))
		},
		"a bad record loses neither the job nor other metadata": func(t *testing.T, q queue) {
			for record, phrase := range map[string]string{
				`{"v":2,"ladder":"new"}`:           "format version 2 is unknown",
				`"text"`:                           "want an object with a format version",
				`{"ladder_ms":[1]}`:                "want an object with a format version",
				`{"v":1,"ladder_ms":"1s"}`:         "ladder_ms",
				`{"v":1,"ladder_ms":[5,-1]}`:       "step 2",
				`{"v":1,"retry_until":"tomorrow"}`: "tomorrow",
				`{"v":1,"retry_before":null}`:      "retry_before",
				`{"v":1,"ladder_ms":[` + strings.Repeat("1,", 100) + `1]}`: "101 steps",
			} {
				metadata, crm := `{"tenant":"a","respite":`+record+`}`, failing()
				r := q(t, defaults, stored(metadata))(crm.calls(nil, get))
				r.assertEnded(t, rivertype.JobStateAvailable, `job not run: metadata key "respite"`, phrase)
				assert.JSONEq(t, metadata, gjson.GetBytes(r.Metadata, "{tenant,respite}").Raw)
				assert.Zero(t, crm.Count())
			}
		},
	})
}

// River's SQLite driver refuses such a job; PostgreSQL takes it.
func TestMetadataThatCanHoldNoRecord(t *testing.T) {
	driver, _ := newPostgres(t)
	r := newQueue(driver)(t, defaults, stored(`[1]`))(failing().calls(nil, get))
	r.assertEnded(t, rivertype.JobStateAvailable, "not a JSON object")
	assert.JSONEq(t, `[1]`, string(r.Metadata))
}
