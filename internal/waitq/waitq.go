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

// A rank stands once it has grown, and the calls under way with it, at several
// checks. One burst grows it once, and a pool of workers never has more than one
// call each, so neither stands, however long it waits.
const (
	checkInterval = time.Second
	// stallInterval is how often a queue that serves nobody is checked. A gate may
	// well stay shut for a minute, and then let everyone through.
	stallInterval = time.Minute
	highsToStand  = 3
	// After so many checks without growth, it must show again that it stands.
	calmChecks = 15
)

// A Queue holds one place for each blocked goroutine. The zero value is empty.
type Queue struct {
	ranks    []*rank // in order, and none empty
	reversed bool
}

type rank struct {
	number  int
	waiters list.List

	checked            mono.Time
	expired            int // waiters that gave up while it did not stand, and so are part of its growth
	longest, mostCalls int // at any check
	fewestCalls        int // likewise, so that other callers' noise is no growth
	highs, calm        int // checks that beat both, and checks since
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

// Join gives w a place in q, unless it has one. Calls is how many are under way in all.
func (w *Waiter) Join(now mono.Time, q *Queue, number, calls int) {
	if w.In(q) {
		return
	}
	if q.Ahead(number) == 0 {
		q.Wake() // so that the one it displaces stops its timer
	}
	i, found := q.find(number)
	if !found {
		q.ranks = slices.Insert(q.ranks, i, &rank{number: number, checked: now, mostCalls: calls})
	}
	r := q.ranks[i]
	w.places = append(w.places, place{q, r, r.waiters.PushBack(w)})
	r.check(now, stallInterval, calls)
}

// Serve takes w out of all its queues, because its turn has come.
func (w *Waiter) Serve(now mono.Time, calls int) {
	for _, p := range w.places {
		p.rank.check(now, checkInterval, calls)
	}
	w.LeaveAllBut()
}

// Expire takes w out of all its queues, because it can wait no longer.
func (w *Waiter) Expire() {
	for _, p := range w.places {
		if !p.rank.standing() {
			p.rank.expired++
		}
	}
	w.LeaveAllBut()
}

// LeaveAllBut takes w out of every queue that is not in keep.
func (w *Waiter) LeaveAllBut(keep ...*Queue) {
	kept := w.places[:0]
	for _, p := range w.places {
		if slices.Contains(keep, p.queue) {
			kept = append(kept, p)
			continue
		}
		p.rank.waiters.Remove(p.element)
		p.queue.ranks = slices.DeleteFunc(p.queue.ranks, func(r *rank) bool { return r.waiters.Len() == 0 })
		p.queue.Wake()
	}
	w.places = kept
}

func (r *rank) check(now mono.Time, interval time.Duration, calls int) {
	if now.Sub(r.checked) < interval {
		return
	}
	r.checked = now
	r.calm++
	if r.fewestCalls == 0 || calls < r.fewestCalls {
		r.fewestCalls = calls
	}
	length, calls := r.waiters.Len()+r.expired, calls+r.expired
	switch {
	case length > r.longest && calls > r.mostCalls && calls > r.fewestCalls*9/8+4:
		r.longest, r.mostCalls, r.highs, r.calm = length, calls, r.highs+1, 0
	case r.standing() && r.calm >= calmChecks:
		r.longest, r.mostCalls, r.highs, r.calm = length, calls, highsToStand-1, 0
	case !r.standing() && r.calm >= highsToStand:
		r.longest, r.mostCalls, r.highs = length, calls, 0
	}
}

func (r *rank) standing() bool { return r.highs >= highsToStand }

func (q *Queue) find(number int) (int, bool) {
	return slices.BinarySearchFunc(q.ranks, number, func(r *rank, n int) int { return r.number - n })
}

// Standing reports whether more keeps arriving at a rank than is served.
func (q *Queue) Standing(number int) bool {
	i, found := q.find(number)
	return found && q.ranks[i].standing()
}

// Reverse says whether the newest go first even though the queue does not stand.
func (q *Queue) Reverse(reversed bool) {
	q.reversed = reversed
	q.Wake()
}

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
		if r.number < number || r.number == number && !q.reversed && !r.standing() {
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
	switch {
	case len(q.ranks) == 0:
		return nil
	case q.reversed || q.ranks[0].standing():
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
