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

// released is the whole metadata of one job as the first release stored it: at
// dispatch, and after a snooze on SQLite and on PostgreSQL. Never edit it.
var released = []string{
	`{"respite":{"v":1,"ladder_ms":[70136,4105210],"retry_until":"2126-03-01T12:00:00Z","safe_to_rerun":true},"tenant":9007199254740993}`,
	`{"respite":{"v":1,"ladder_ms":[70136,4105210],"retry_until":"2126-03-01T12:00:00Z","safe_to_rerun":true,"waiting_since":"2027-01-02T17:17:54.767301655Z"},"river:unique_nonce":"49e02cf279cdb2f3","tenant":9007199254740993,"snoozes":1}`,
	`{"tenant": 9007199254740993, "respite": {"v": 1, "ladder_ms": [76002, 3834394], "retry_until": "2126-03-01T12:00:00Z", "safe_to_rerun": true, "waiting_since": "2027-01-02T17:17:55.562517118Z"}, "snoozes": 1}`,
}

// version2 holds a POST of "a" to http://pay.test/charges. Never edit it.
const version2 = `{"v":2,"parked":"a write may have been carried out","generation":1,"writes":[
  {"endpoint":"ffacc3b7385c30ab709710483a6ccfb7","request":"847103d791118e224cbbcacf603e526c","key":"first","outcome":"unknown","at":"2027-01-02T17:17:54Z"}]}`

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
		"what the first release stored opens whole, and stays readable to it": func(t *testing.T, q queue) {
			for _, metadata := range released {
				r := q(t, defaults, stored(metadata))(newSDK(respitetest.Statuses(201, 500)).calls(nil, post, get))
				step := time.Duration(gjson.Get(metadata, "respite.ladder_ms.0").Int()) * time.Millisecond
				r.assertSnoozed(t, 1, step, step)
				for field, value := range gjson.Get(metadata, "respite").Map() {
					assert.JSONEq(t, value.Raw, gjson.GetBytes(r.Metadata, "respite."+field).Raw, field)
				}
				assert.Len(t, gjson.GetBytes(r.Metadata, "respite").Map(), 5)
				assert.Equal(t, "9007199254740993", gjson.GetBytes(r.Metadata, "tenant").Raw)
			}
		},
		"version 2 is read": func(t *testing.T, q queue) {
			b := newBank()
			q(t, defaults, stored(`{"respite":`+version2+`}`))(b.charge("a", drawn)).assertEnded(t, completed)
			assert.Equal(t, []string{"first"}, b.keys())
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
				`{"v":3,"ladder":"new"}`:           "format version 3 is unknown",
				`{"v":2,"writes":[{"key":"a"}]}`:   "write 1",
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
