// Package line queues waiters by seniority, and wakes only the one in front.
//
// Nothing here locks: one mutex must guard all lines that share a waiter.
package line

import "container/heap"

// Depth is how many lines one waiter can stand in at once.
const Depth = 4

// A Line is a queue. The zero value is empty. It holds one place for each
// blocked goroutine, so its length is bounded by theirs.
type Line struct{ places bySeniority }

// A Waiter keeps its place in one line while it queues in the next. That way
// only the front of a line moves on, and a crowd never churns between two.
type Waiter struct {
	// Woken receives when the waiter should look again.
	Woken chan struct{}

	number uint64
	places [Depth]place
}

type place struct {
	waiter *Waiter
	line   *Line
	index  int
}

// NewWaiter returns a waiter that goes ahead of those with higher numbers.
func NewWaiter(number uint64) *Waiter {
	return &Waiter{number: number, Woken: make(chan struct{}, 1)}
}

// Stand puts w in l at the given depth, leaving the line it was in there.
// A nil l only leaves.
func (w *Waiter) Stand(depth int, l *Line) {
	p := &w.places[depth]
	if p.line == l {
		return
	}
	if old := p.line; old != nil {
		wasFirst := p.index == 0
		heap.Remove(&old.places, p.index)
		if wasFirst {
			old.WakeFirst()
		}
	}
	p.waiter, p.line = w, l
	if l != nil {
		heap.Push(&l.places, p)
	}
}

// Pass keeps w's place at the given depth only if it is in l.
func (w *Waiter) Pass(depth int, l *Line) {
	if w.places[depth].line != l {
		w.Stand(depth, nil)
	}
}

// LeaveFrom takes w out of its lines at depth and beyond.
func (w *Waiter) LeaveFrom(depth int) {
	for ; depth < Depth; depth++ {
		w.Stand(depth, nil)
	}
}

// Len is the number of waiters.
func (l *Line) Len() int { return len(l.places) }

// Blocks reports whether someone in l goes before w. A nil w is a newcomer.
func (l *Line) Blocks(w *Waiter) bool {
	return len(l.places) > 0 && (w == nil || l.places[0].waiter.number < w.number)
}

// WakeFirst tells the waiter in front to look again.
func (l *Line) WakeFirst() {
	if len(l.places) == 0 {
		return
	}
	select {
	case l.places[0].waiter.Woken <- struct{}{}:
	default:
	}
}

type bySeniority []*place

func (h bySeniority) Len() int           { return len(h) }
func (h bySeniority) Less(i, j int) bool { return h[i].waiter.number < h[j].waiter.number }

func (h bySeniority) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *bySeniority) Push(x any) {
	p := x.(*place)
	p.index = len(*h)
	*h = append(*h, p)
}

func (h *bySeniority) Pop() any {
	last := len(*h) - 1
	(*h)[last] = nil
	if *h = (*h)[:last]; last == 0 {
		*h = nil // a crowd's array is not kept after it has gone
	}
	return nil
}
