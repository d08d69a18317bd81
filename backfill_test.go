package respite_test

import (
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/respite/respite"
	"github.com/respite/respite/respitetest"
)

// deliveries runs a queue that redelivers each message when it is told to, and
// returns how many deliveries each took, in rising order.
func deliveries(t *testing.T, r *rig, messages, workers int) []int {
	counts, ready := make([]int, messages), make(chan int, messages)
	var pending sync.WaitGroup
	pending.Add(messages)
	for id := range messages {
		ready <- id
	}
	for range workers {
		go func() {
			for id := range ready {
				counts[id]++
				ctx, release := respite.NoWait(t.Context(), 1)
				r.do(ctx, "PUT", "/contacts/"+strconv.Itoa(id))
				if result := release.Result(); result.Fate == respite.FateLater {
					time.AfterFunc(result.After, func() { ready <- id })
				} else {
					assert.Equal(t, respite.FateDone, result.Fate)
					pending.Done()
				}
			}
		}()
	}
	pending.Wait()
	close(ready)
	slices.Sort(counts)
	return counts
}

// A usual dead-letter policy drops a message after five deliveries.
func TestABackfillIsRarelyRedelivered(t *testing.T) {
	const messages, perSecond = 3000, 20
	ok := func() respitetest.Script { return sequence(reply{Delay: 50 * ms}) }
	for name, limit := range map[string]func() (respitetest.Script, respite.Option){
		"declared": func() (respitetest.Script, respite.Option) { return ok(), respite.WithRateLimit(perSecond, 1) },
		"announced": func() (respitetest.Script, respite.Option) {
			return ok().Quota(10*perSecond, 10*time.Second), respite.Combine()
		},
	} {
		for _, workers := range []int{5, 100} {
			virtual(t, name+" limit, workers "+strconv.Itoa(workers), func(t *testing.T) {
				script, option := limit()
				began := time.Now()
				counts := deliveries(t, inMemory(t, script, option), messages, workers)
				assert.LessOrEqual(t, counts[messages*99/100], 3)
				assert.Less(t, time.Since(began), messages/perSecond*time.Second*11/10)
			})
		}
	}
}
