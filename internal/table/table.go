// Package table is a bounded map that forgets first what has mattered least lately.
package table

import (
	"container/heap"
	"iter"
	"time"
)

// Pinned is the Until of a value that must not be evicted.
var Pinned = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// A Value knows how long it matters.
type Value interface {
	// Until is when the value stopped, or will stop, mattering. It may move
	// later at any time; after it has moved earlier, call [Table.Review].
	Until() time.Time
}

// A Table holds at most its limit of values, or more only if all are [Pinned].
// Each operation costs O(log n), amortised. It is not safe for concurrent use.
type Table[K comparable, V Value] struct {
	limit   int
	evicted func(K)
	entries map[K]*entry[K, V]
	order   byUntil[K, V]
}

type entry[K comparable, V Value] struct {
	key   K
	value V
	until time.Time // never later than value.Until(), so refreshing it can wait
	index int
}

// New returns a table that calls evicted with each key it drops.
func New[K comparable, V Value](limit int, evicted func(K)) *Table[K, V] {
	return &Table[K, V]{limit: limit, evicted: evicted, entries: map[K]*entry[K, V]{}}
}

// Get returns the value of key, or the zero value.
func (t *Table[K, V]) Get(key K) (value V) {
	if e := t.entries[key]; e != nil {
		return e.value
	}
	return value
}

// Add stores a key that is not in the table, making room if it is full.
func (t *Table[K, V]) Add(key K, value V) {
	for len(t.entries) >= t.limit && t.evictBefore(Pinned) {
	}
	e := &entry[K, V]{key: key, value: value, until: value.Until()}
	t.entries[key] = e
	heap.Push(&t.order, e)
}

// Review notes that key's value may have stopped mattering sooner than it said.
func (t *Table[K, V]) Review(key K) {
	if e := t.entries[key]; e != nil {
		if until := e.value.Until(); until.Before(e.until) {
			e.until = until
			heap.Fix(&t.order, e.index)
		}
	}
}

// Expire drops a few values that stopped mattering before cutoff: enough to
// outpace Add, and too few to stall the caller.
func (t *Table[K, V]) Expire(cutoff time.Time) {
	for n := 0; n < 32 && t.evictBefore(cutoff); n++ {
	}
}

// Values yields every value, in no order.
func (t *Table[K, V]) Values() iter.Seq[V] {
	return func(yield func(V) bool) {
		for _, e := range t.order {
			if !yield(e.value) {
				return
			}
		}
	}
}

func (t *Table[K, V]) evictBefore(cutoff time.Time) bool {
	for len(t.order) > 0 && t.order[0].until.Before(cutoff) {
		e := t.order[0]
		if until := e.value.Until(); until.After(e.until) {
			e.until = until
			heap.Fix(&t.order, 0)
			continue
		}
		heap.Pop(&t.order)
		delete(t.entries, e.key)
		t.evicted(e.key)
		return true
	}
	return false
}

type byUntil[K comparable, V Value] []*entry[K, V]

func (h byUntil[K, V]) Len() int           { return len(h) }
func (h byUntil[K, V]) Less(i, j int) bool { return h[i].until.Before(h[j].until) }

func (h byUntil[K, V]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *byUntil[K, V]) Push(x any) {
	e := x.(*entry[K, V])
	e.index = len(*h)
	*h = append(*h, e)
}

func (h *byUntil[K, V]) Pop() any {
	last := len(*h) - 1
	(*h)[last] = nil
	*h = (*h)[:last]
	return nil
}
