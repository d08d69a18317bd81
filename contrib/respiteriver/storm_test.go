package respiteriver_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/riverqueue/river"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/respite/respite"
)

var storms = flag.Int("storms", 1, "how many storms TestStorm runs, each with its own seed")

// A stormJob makes a few charges, some of them identical, and a read.
type stormJob struct {
	work
	charges []string
	keyed   bool
}

// newStormJob gives the jobs of a storm each way to key a write, order the calls and report a failure.
func newStormJob(id int, r *rand.Rand, b *bank) stormJob {
	job := stormJob{keyed: id%4 != 0}
	sdk := &bank{client: b.client, hides: id/12%2 == 0}
	var calls []work
	for i := range 1 + r.IntN(3) {
		body := fmt.Sprintf("job %d: %d", id, r.IntN(2))
		key := []keying{unkeyed, drawn, added, chosen(fmt.Sprintf("job-%d-%d", id, i))}[id%4]
		job.charges = append(job.charges, body)
		calls = append(calls, sdk.charge(body, key))
	}
	calls = slices.Insert(calls, r.IntN(len(calls)+1), sdk.read())
	job.work = []func(...work) work{inTurn, inSteps, withCursor}[id/4%3](calls...)
	return job
}

// The ledger is the judge: no write is applied twice, and a job completes only
// with all of its writes applied. Only a job with no keys may be parked.
func TestStorm(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*storms) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { storm(t, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func storm(t *testing.T, r *rand.Rand) {
	b, began := newBank(), time.Now()
	b.client = &http.Client{Transport: respite.MustNew(b)}
	jobs := make([]stormJob, 72)
	for id := range jobs {
		jobs[id] = newStormJob(id, r, b)
	}
	b.next = func() fault {
		switch at := time.Since(began); {
		case at > 30*time.Second:
			return fine
		case at > 5*time.Second && at < 10*time.Second:
			return down
		}
		return []fault{answerLost, badGateway, down, busy, fine}[min(r.IntN(16), 4)]
	}

	c := startCrew(t, defaults, 8, len(jobs), func(ctx context.Context, j *river.Job[deliverArgs]) error {
		job := jobs[j.Args.ID]
		err := job.work(ctx)
		// Only a key can protect a write from River's own retries.
		if job.keyed && j.Attempt == 1 && j.Args.ID%5 == 0 {
			panic("bug")
		}
		if job.keyed && j.Attempt == 1 && j.Args.ID%5 == 1 {
			return errFlat
		}
		return err
	})
	parked := map[int]bool{}
	for _, row := range c.settle() {
		parked[int(gjson.GetBytes(row.EncodedArgs, "ID").Int())] = true
	}

	for id, job := range jobs {
		charged := slices.DeleteFunc(slices.Clone(b.charged), func(body string) bool { return !strings.HasPrefix(body, fmt.Sprintf("job %d:", id)) })
		if !parked[id] {
			assert.ElementsMatch(t, job.charges, charged, "job %d", id)
			continue
		}
		assert.False(t, job.keyed, "job %d was parked", id)
		for _, body := range job.charges {
			if i := slices.Index(charged, body); i >= 0 {
				charged = slices.Delete(charged, i, i+1)
			}
		}
		assert.Empty(t, charged, "job %d repeated a write", id)
	}
	t.Logf("%d jobs, %d parked; %d writes applied in %d requests", len(jobs), len(parked), len(b.charged), b.Count())
	require.NotEmpty(t, parked, "the storm was too mild to show anything")
}
