package storm

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/respite/respite"
)

const relayFunction = "github.com/respite/respite/internal/storm.(*member).relay"

// A fleet joins transports in memory, and is now and then out of reach.
type fleet struct {
	done <-chan struct{}

	mu      sync.Mutex
	members []*member
	limits  map[string]*rate.Limiter
	takes   int
}

func newFleet(t *testing.T) *fleet {
	return &fleet{done: t.Context().Done(), limits: map[string]*rate.Limiter{}}
}

type member struct {
	*fleet
	ledger *ledger
	inbox  chan respite.Notice // notices are lost when it is full
}

func (f *fleet) newMember(l *ledger) *member {
	return &member{fleet: f, ledger: l, inbox: make(chan respite.Notice, 256)}
}

func (m *member) Join(hear func(respite.Notice), _ func(error)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.members = append(m.members, m)
	go m.relay(hear)
	return nil
}

func (m *member) relay(hear func(respite.Notice)) {
	for {
		select {
		case n := <-m.inbox:
			hear(n)
			m.ledger.note(noticeRelayed)
		case <-m.done:
			return
		}
	}
}

func (m *member) Announce(n respite.Notice) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, other := range m.members {
		if other != m && len(other.inbox) < cap(other.inbox) {
			other.inbox <- n
		}
	}
}

func (m *member) Take(_ context.Context, key string, limit rate.Limit, burst int) (time.Duration, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.takes++; m.takes%1000 == 0 {
		return 0, errors.New("fleet out of reach")
	}
	if m.limits[key] == nil {
		m.limits[key] = rate.NewLimiter(limit, burst)
	}
	if m.limits[key].Allow() {
		return 0, nil
	}
	return time.Duration(float64(time.Second) / float64(limit)), nil
}
