// Package waitq is the queue at every gate. Lower ranks go first. Within a rank,
// waiters go in order of arrival until the queue stands, and then newest first,
// as in CoDel with adaptive LIFO. Only the waiter in front is woken.
//
// Nothing here locks: one mutex must guard all the queues that share a waiter.
package waitq

import (
	"container/list"
	"slices"
	"time"

	"github.com/respite/respite/internal/mono"
)

// A queue stands once its backlog has set a new high in several seconds. One
// burst sets one, and a pool of workers never has more than one call each, so
// neither stands, however long it waits.
const (
	checkInterval = time.Second
	highsToStand  = 3
	checksToDrain = 5 // in a row without a new high
	// stallInterval is how often a queue that serves nobody is checked. A gate may
	// well stay shut for a minute, and then let everyone through.
	stallInterval = time.Minute
)

// A Queue holds one place for each blocked goroutine. The zero value is empty.
type Queue struct {
	ranks    []*rank // in order, and none empty
	reversed bool
	growth   growth
}

type rank struct {
	number  int
	waiters list.List
}

// growth follows the backlog since the queue was last empty.
type growth struct {
	backlog, high int // those who joined, less those who were served
	highs, calm   int
	checked       mono.Time
}

// A Waiter may keep its place in one queue while it stands in the next. That way
// only the front of a queue moves on, and a crowd never churns between two.
type Waiter struct {
	woken  chan struct{}
	places []place
}

type place struct {
	queue   *Queue
	rank    *rank
	element *list.Element
}

// NewWaiter returns a waiter that is in no queue.
func NewWaiter() *Waiter { return &Waiter{woken: make(chan struct{}, 1)} }

// Woken receives when the waiter should look at its gates again.
func (w *Waiter) Woken() <-chan struct{} { return w.woken }

// In reports whether w has a place in q. A nil w has none.
func (w *Waiter) In(q *Queue) bool {
	return w != nil && slices.ContainsFunc(w.places, func(p place) bool { return p.queue == q })
}

// Join gives w a place in q, unless it has one. A retry is no new demand.
func (w *Waiter) Join(now mono.Time, q *Queue, number int, retry bool) {
	if w.In(q) {
		return
	}
	i, found := slices.BinarySearchFunc(q.ranks, number, func(r *rank, n int) int { return r.number - n })
	if !found {
		q.ranks = slices.Insert(q.ranks, i, &rank{number: number})
	}
	if !retry {
		q.growth.join(now)
	}
	w.places = append(w.places, place{q, q.ranks[i], q.ranks[i].waiters.PushBack(w)})
}

// LeaveAllBut takes w out of every queue that is not in keep.
func (w *Waiter) LeaveAllBut(keep ...*Queue) {
	kept := w.places[:0]
	for _, p := range w.places {
		if slices.Contains(keep, p.queue) {
			kept = append(kept, p)
		} else {
			p.queue.remove(w, p)
		}
	}
	w.places = kept
}

// Serve takes w out of all its queues, because its turn has come.
func (w *Waiter) Serve(now mono.Time) {
	for _, p := range w.places {
		p.queue.growth.serve(now)
		p.queue.remove(w, p)
		p.queue.Wake() // the order may have turned
	}
	w.places = nil
}

func (q *Queue) remove(w *Waiter, p place) {
	wasFirst := q.first() == w
	p.rank.waiters.Remove(p.element)
	if p.rank.waiters.Len() == 0 {
		q.ranks = slices.DeleteFunc(q.ranks, func(r *rank) bool { return r == p.rank })
	}
	if len(q.ranks) == 0 {
		q.growth = growth{}
	}
	if wasFirst {
		q.Wake()
	}
}

func (g *growth) join(now mono.Time) {
	g.backlog++
	g.check(now, stallInterval)
}

func (g *growth) serve(now mono.Time) {
	g.backlog--
	g.check(now, checkInterval)
}

func (g *growth) check(now mono.Time, interval time.Duration) {
	first := g.checked == 0
	if now.Sub(g.checked) < interval {
		return
	}
	g.checked = now
	if first {
		return
	}
	g.calm++
	if g.backlog > g.high {
		g.high = g.backlog
		g.highs++
		g.calm = 0
	}
	if g.calm >= checksToDrain {
		g.highs = 0
	}
}

// Standing reports whether more keeps arriving than is served.
func (q *Queue) Standing() bool { return q.growth.highs >= highsToStand }

// Reverse says whether the newest go first even though the queue does not stand.
func (q *Queue) Reverse(reversed bool) {
	q.reversed = reversed
	q.Wake()
}

func (q *Queue) newestFirst() bool { return q.reversed || q.Standing() }

// Len is the number of waiters.
func (q *Queue) Len() (n int) {
	for _, r := range q.ranks {
		n += r.waiters.Len()
	}
	return n
}

// Ahead is how many would go before a newcomer of the given rank.
func (q *Queue) Ahead(number int) (n int) {
	for _, r := range q.ranks {
		if r.number < number || r.number == number && !q.newestFirst() {
			n += r.waiters.Len()
		}
	}
	return n
}

// Blocks reports whether anyone goes before w, which need not be in q and may be nil.
func (q *Queue) Blocks(w *Waiter, number int) bool {
	if w.In(q) {
		return q.first() != w
	}
	return q.Ahead(number) > 0
}

func (q *Queue) first() *Waiter {
	if len(q.ranks) == 0 {
		return nil
	}
	if q.newestFirst() {
		return q.ranks[0].waiters.Back().Value.(*Waiter)
	}
	return q.ranks[0].waiters.Front().Value.(*Waiter)
}

// Wake tells the waiter in front to look again.
func (q *Queue) Wake() {
	if w := q.first(); w != nil {
		select {
		case w.woken <- struct{}{}:
		default:
		}
	}
}
