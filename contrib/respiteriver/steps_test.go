package respiteriver_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivertype"
	"github.com/stretchr/testify/assert"
)

// inSteps makes a resumable step of each work.
func inSteps(works ...work) work {
	return func(ctx context.Context) error {
		for i, w := range works {
			river.ResumableStep(ctx, fmt.Sprint("step ", i), nil, w)
		}
		return nil
	}
}

// withCursor makes one step of the works, which moves its cursor after each.
func withCursor(works ...work) work {
	return func(ctx context.Context) error {
		river.ResumableStepCursor(ctx, "items", nil, func(ctx context.Context, next int) error {
			for i := next; i < len(works); i++ {
				if err := works[i](ctx); err != nil {
					return err
				}
				if err := river.ResumableSetCursor(ctx, i+1); err != nil {
					return err
				}
			}
			return nil
		})
		return nil
	}
}

func TestResumableSteps(t *testing.T) {
	t.Parallel()
	onEachDatabase(t, map[string]func(*testing.T, queue){
		"a failed step runs again, and no finished one": func(t *testing.T, q queue) {
			for _, key := range []keying{unkeyed, drawn, added} {
				for _, hides := range []bool{true, false} {
					b, run := newBank(fine, busy), q(t, defaults, nil)
					b.hides = hides
					job := inSteps(b.charge("a", key), b.charge("a", key), b.charge("b", key))
					run(job).assertSnoozed(t, 1, 0, time.Second)
					assert.Equal(t, 2, b.Count())
					run(job).assertEnded(t, completed)
					assert.Equal(t, []string{"a", "a", "b"}, b.charged)
				}
			}
		},
		"so does a first step": func(t *testing.T, q queue) {
			b, run := newBank(busy), q(t, rerunnable, nil)
			b.hides = true
			run(inSteps(b.charge("a", unkeyed))).assertSnoozed(t, 1, 0, time.Second)
			run(inSteps(b.charge("a", unkeyed))).assertEnded(t, completed)
			assert.Len(t, b.charged, 1)
		},
		"a write that River will not skip parks the job": func(t *testing.T, q queue) {
			b := newBank(fine, busy, fine, busy)
			q(t, defaults, nil)(inSteps(inTurn(b.charge("a", unkeyed), b.read()))).assertParked(t, "repeat a write")
			q(t, defaults, nil)(inTurn(b.charge("a", unkeyed), inSteps(b.read()))).assertParked(t, "repeat a write")
		},
		"a step's own verdict stands": func(t *testing.T, q queue) {
			b := newBank(busy, busy, declined, fine, declined)
			b.hides = true
			ending := func(err error) work { return inTurn(b.read(), returning(err)) }
			q(t, defaults, nil)(inSteps(ending(river.JobCancel(errFlat)))).assertEnded(t, cancelled, errFlat.Error())
			q(t, defaults, nil)(inSteps(ending(river.JobSnooze(day)))).assertSnoozed(t, 0, day, day)
			q(t, defaults, nil)(inSteps(ending(errFlat))).assertLeftToRiver(t)
			q(t, defaults, nil)(inSteps(b.charge("a", unkeyed), ending(errFlat))).assertLeftToRiver(t)
		},
		"a panic keeps the keys of steps that River did not store": func(t *testing.T, q queue) {
			b, run := newBank(), q(t, defaults, nil)
			run(inSteps(b.charge("a", drawn), func(context.Context) error { panic("bug") }))
			run(inSteps(b.charge("a", drawn), b.read())).assertEnded(t, completed)
			assert.Len(t, b.charged, 1)
		},
		"a cursor resumes at the failed call": func(t *testing.T, q queue) {
			for _, key := range []keying{unkeyed, drawn, added} {
				b, run := newBank(fine, busy), q(t, defaults, nil)
				job := withCursor(b.charge("a", key), b.charge("a", key), b.charge("a", key))
				run(job).assertSnoozed(t, 1, 0, time.Second)
				run(job).assertEnded(t, completed)
				assert.Len(t, b.charged, 3)
			}
		},
		"even if it was moved past a hidden failure": func(t *testing.T, q queue) {
			for _, faults := range [][]fault{{busy}, {fine, busy}, {fine, fine, busy}} {
				b, run := newBank(faults...), q(t, defaults, nil)
				b.hides = true
				job := withCursor(b.charge("a", drawn), b.charge("b", drawn), b.charge("c", drawn))
				run(job).assertSnoozed(t, 1, 0, time.Second)
				run(job).assertEnded(t, completed)
				assert.ElementsMatch(t, []string{"a", "b", "c"}, b.charged)
			}
			b := newBank(busy)
			b.hides = true
			q(t, defaults, nil)(withCursor(b.charge("a", unkeyed), b.charge("b", unkeyed))).assertParked(t, "repeat a write")
		},
		"a cursor that is set on the way out is kept": func(t *testing.T, q queue) {
			b, run := newBank(fine, busy), q(t, defaults, nil)
			job := func(ctx context.Context) error {
				river.ResumableStepCursor(ctx, "items", nil, func(ctx context.Context, next int) error {
					for ; next < 3; next++ {
						if err := b.charge(fmt.Sprint(next), unkeyed)(ctx); err != nil {
							return errors.Join(err, river.ResumableSetCursor(ctx, next))
						}
					}
					return nil
				})
				return nil
			}
			run(job).assertSnoozed(t, 1, 0, time.Second)
			run(job).assertEnded(t, completed)
			assert.Equal(t, []string{"0", "1", "2"}, b.charged)
		},
	})
}

func TestNoTransactionalCheckpointPassesAHiddenFailure(t *testing.T) {
	b := newBank(busy)
	b.hides = true
	run := newQueue(newSQLite(t))(t, defaults, nil)
	run(inSteps(inTurn(b.charge("a", unkeyed), func(ctx context.Context) error {
		job := &river.Job[choreArgs]{JobRow: &rivertype.JobRow{State: rivertype.JobStateRunning}}
		_, err := river.ResumableSetStepTx[*riversqlite.Driver](ctx, (*sql.Tx)(nil), job)
		assert.ErrorContains(t, err, "checkpoint")
		return err
	}))).assertSnoozed(t, 1, 0, time.Second)
	run(inSteps(b.charge("a", unkeyed))).assertEnded(t, completed)
	assert.Len(t, b.charged, 1)
}
