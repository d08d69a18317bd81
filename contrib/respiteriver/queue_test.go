package respiteriver_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/rivertest"
	"github.com/riverqueue/river/rivertype"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/respite/respite"
	"github.com/respite/respite/contrib/respiteriver"
	"github.com/respite/respite/respitetest"
)

type work = func(context.Context) error

// A queue inserts a job, and runs it on demand through River's own executor.
type queue func(t *testing.T, m *respiteriver.Middleware, opts *river.InsertOpts) (run func(work) ran)

// A ran is a job as it is stored after one run.
type ran struct {
	*rivertype.JobRow
	kind          river.EventKind
	before, after time.Time
}

// onEachDatabase runs the tests on SQLite, and on PostgreSQL if it is installed.
func onEachDatabase(t *testing.T, tests map[string]func(*testing.T, queue)) {
	runAll := func(t *testing.T, q queue) {
		for name, test := range tests {
			t.Run(name, func(t *testing.T) { test(t, q) })
		}
	}
	t.Run("SQLite", func(t *testing.T) { runAll(t, newQueue(newSQLite(t))) })
	t.Run("PostgreSQL", func(t *testing.T) {
		driver, _ := newPostgres(t)
		runAll(t, newQueue(driver))
	})
}

func newQueue[Tx any](driver riverdriver.Driver[Tx]) queue {
	return func(t *testing.T, m *respiteriver.Middleware, opts *river.InsertOpts) func(work) ran {
		config := &river.Config{Logger: silent}
		if m != nil {
			config.Middleware = []rivertype.Middleware{m}
		}
		client, err := river.NewClient(driver, config)
		require.NoError(t, err)
		inserted, err := client.Insert(t.Context(), choreArgs{}, opts)
		require.NoError(t, err)
		job := inserted.Job

		return func(w work) ran {
			if job.FinalizedAt != nil || isParked(job) { // as an operator would
				job, err = client.JobRetry(t.Context(), job.ID)
				require.NoError(t, err)
			}
			tx, err := driver.GetExecutor().Begin(t.Context())
			require.NoError(t, err)
			defer func() { require.NoError(t, tx.Commit(t.Context())) }()
			worker := rivertest.NewWorker(t, driver, config, river.WorkFunc(func(ctx context.Context, _ *river.Job[choreArgs]) error {
				return w(ctx)
			}))
			before := time.Now()
			result, err := worker.WorkJob(t.Context(), t, driver.UnwrapTx(tx), job)
			require.NotNil(t, result, "%v", err) // otherwise err is the job's, and is stored with it
			job = result.Job
			return ran{job, result.EventKind, before, time.Now()}
		}
	}
}

func (r ran) assertSnoozed(t *testing.T, attempts int, least, most time.Duration) {
	t.Helper()
	require.Equal(t, river.EventKindJobSnoozed, r.kind, "%v", r.Errors)
	assert.Equal(t, attempts, r.Attempt, "attempts spent")
	// SQLite keeps milliseconds.
	assert.WithinRange(t, r.ScheduledAt, r.before.Add(least-time.Millisecond), r.after.Add(most+time.Millisecond))
}

func (r ran) assertEnded(t *testing.T, state rivertype.JobState, phrases ...string) {
	t.Helper()
	require.Equal(t, state, r.State, "%v", r.Errors)
	for _, phrase := range phrases {
		require.NotEmpty(t, r.Errors)
		assert.Contains(t, r.Errors[len(r.Errors)-1].Error, phrase)
	}
}

func isParked(job *rivertype.JobRow) bool {
	return gjson.GetBytes(job.Metadata, "respite.parked").Exists()
}

func (r ran) assertParked(t *testing.T, why string) {
	t.Helper()
	require.Equal(t, rivertype.JobStateScheduled, r.State, "%v", r.Errors)
	assert.Contains(t, gjson.GetBytes(r.Metadata, "respite.parked").Str, why)
	assert.Greater(t, time.Until(r.ScheduledAt), 99*365*day)
}

// assertLeftToRiver checks that the run failed with errFlat, and that River will retry it.
func (r ran) assertLeftToRiver(t *testing.T) {
	t.Helper()
	require.Equal(t, river.EventKindJobFailed, r.kind)
	assert.Nil(t, r.FinalizedAt)
	assert.Equal(t, errFlat.Error(), r.Errors[len(r.Errors)-1].Error)
}

// An sdk makes calls to a scripted upstream, and swallows every failure.
type sdk struct {
	*respitetest.Upstream
	client *http.Client
}

func newSDK(script respitetest.Script, opts ...respite.Option) sdk {
	up := respitetest.New(script)
	return sdk{up, &http.Client{Transport: respite.MustNew(up, opts...)}}
}

// calls is a worker that makes a call with each method, and then returns result.
func (s sdk) calls(result error, methods ...string) work {
	return func(ctx context.Context) error {
		for _, method := range methods {
			if err := s.send(ctx, method, "/contacts", "{}"); err != nil {
				return err
			}
		}
		return result
	}
}

// send fails only if the request is malformed.
func (s sdk) send(ctx context.Context, method, path, body string) error {
	req, err := http.NewRequestWithContext(ctx, method, "http://crm.test"+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	if resp, err := s.client.Do(req); err == nil {
		resp.Body.Close()
	}
	return nil
}

func planned(t *testing.T, p respiteriver.Plan, base *river.InsertOpts) *river.InsertOpts {
	opts, err := p.InsertOpts(base)
	require.NoError(t, err)
	return opts
}

func stored(metadata string) *river.InsertOpts {
	return &river.InsertOpts{Metadata: []byte(metadata)}
}
