package respiteredis

import (
	"slices"
	"sync"
	"time"

	"github.com/respite/respite"
)

// maxQueued bounds the notices that wait to be sent.
const maxQueued = 1024

// An outbox keeps notices in order until they are sent.
type outbox struct {
	filled chan struct{} // receives after each add

	mu    sync.Mutex
	queue []*queued
}

type queued struct {
	respite.Notice
	at time.Time
}

// add reports false if it had to drop the oldest notice. A notice supersedes
// those like it, so a storm of 429s takes one place, and a lift cancels its hold.
func (o *outbox) add(n respite.Notice, now time.Time) (hadRoom bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue = slices.DeleteFunc(o.queue, func(q *queued) bool {
		return q.Route == n.Route && q.Kind == n.Kind && q.Origin == n.Origin
	})
	if hadRoom = len(o.queue) < maxQueued; !hadRoom {
		o.queue = slices.Delete(o.queue, 0, 1)
	}
	o.queue = append(o.queue, &queued{n, now})
	select {
	case o.filled <- struct{}{}:
	default:
	}
	return hadRoom
}

// first returns the oldest notice, or nil. It stays until removed, so one that
// could not be sent is tried again.
func (o *outbox) first() *queued {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.queue) == 0 {
		return nil
	}
	return o.queue[0]
}

func (o *outbox) remove(q *queued) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.queue) > 0 && o.queue[0] == q {
		o.queue = slices.Delete(o.queue, 0, 1)
	}
}
