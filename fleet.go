package respite

import (
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/time/rate"
)

// A Fleet carries what one transport learns to those in other processes.
// Its methods must be safe for concurrent use.
type Fleet interface {
	// Join is called once, by [New]. From then on the fleet passes other
	// transports' notices to hear, in order, and its own trouble to failed.
	// An error fails New: it is for misuse, not for a store that is down.
	Join(hear func(Notice), failed func(error)) error
	// Announce sends a notice to the others. It must not block.
	Announce(Notice)
	// Take claims one attempt of a [WithSharedRateLimit], or says how long until
	// one may be free. It is on a request's path: it may sleep for some tens of
	// milliseconds, and then must give up. After an error the request goes ahead,
	// and the observer is told each time.
	Take(ctx context.Context, key string, limit rate.Limit, burst int) (wait time.Duration, err error)
}

// A Notice is news of a hold or a circuit. It holds no credential, and no time
// of day, so clock skew does no harm.
type Notice struct {
	Kind   NoticeKind
	Origin string        // scheme and host
	Route  uint64        // hash of the account and route that were refused
	Wait   time.Duration // the server's hint
	Age    time.Duration // of the outage
}

// A NoticeKind says what a [Notice] is about. Its values are safe to store.
type NoticeKind string

const (
	// NoticeHold holds Route for Wait, or lifts its hold if Wait is 0.
	NoticeHold NoticeKind = "hold"
	// NoticeOpen says that the circuit opened, or that a probe failed.
	NoticeOpen NoticeKind = "open"
	// NoticeProbe says that a probe has left, so others need send none.
	NoticeProbe NoticeKind = "probe"
	// NoticeClosed says that the circuit closed.
	NoticeClosed NoticeKind = "closed"
)

func (s *shared) announce(notices ...Notice) {
	for _, n := range notices {
		if n.Kind != "" && s.config.fleet != nil {
			s.config.fleet.Announce(n)
		}
	}
}

func (s *shared) hear(n Notice) {
	if change := s.apply(n); change != "" {
		s.config.notify(context.Background(), Event{Kind: change, Origin: n.Origin, Reason: "told by the fleet"})
	}
}

// apply acts on a notice as if this process had seen the same.
func (s *shared) apply(n Notice) (change EventKind) {
	now := s.lock()
	defer s.mu.Unlock()
	var o origin
	o.scheme, o.host, _ = strings.Cut(n.Origin, "://")
	t := &target{origin: o, originHash: o.hash()}

	if n.Kind == NoticeHold && s.config.uses(Holds) {
		l := s.laneOf(t, n.Route, now)
		if wait := min(n.Wait, maxHold); wait <= 0 || now.Add(wait).After(l.heldUntil) {
			l.hold(now, max(wait, 0), s.tick())
			l.paceAfterHold(now)
			l.line.WakeFirst()
			s.records.Review(l.key)
		}
	}
	if n.Kind == NoticeHold || !s.config.uses(Circuit) {
		return ""
	}

	u := s.upstreamOf(t, now)
	defer s.records.Review(u.key)
	defer u.wake()
	c, since := &u.circuit, now.Add(-max(n.Age, 0))
	switch {
	case n.Kind == NoticeClosed && c.open():
		u.close(now, s.tick())
		return EventCircuitClosed
	case n.Kind == NoticeProbe && c.open():
		c.startProbe(now, 0, c.probeRoute)
	case n.Kind == NoticeOpen && !since.Before(c.closedAt): // else it is an outage that has ended
		if !c.open() {
			c.trip(since, s.tick())
			change = EventCircuitOpen
		}
		// Each process draws its own time for the next probe, and the first to
		// reach it tells the rest. So they take turns, with no lock to lose.
		c.suspects.add(n.Route)
		c.endProbe(0)
		c.probeRoute = n.Route
		c.planProbe(now, n.Wait)
	}
	return change
}

func (s *shared) fleetFailed(err error) {
	s.config.notify(context.Background(), Event{Kind: EventFleetError, Reason: "using local state", Err: err})
}

// takeToken asks the fleet for the request's share of the rate limit.
func (s *shared) takeToken(ctx context.Context, a *admission) {
	l := a.gates[atLimit].(*limit)
	a.plea.askedFleet = time.Now()
	wait, err := s.config.fleet.Take(ctx, fmt.Sprintf("%s %016x", l.origin, l.key.id), s.config.rate, s.config.burst)
	if err != nil && ctx.Err() == nil {
		s.fleetFailed(err)
	}
	if a.hasToken = err != nil || wait <= 0; !a.hasToken {
		now := s.lock()
		defer s.mu.Unlock()
		l.nextToken = later(l.nextToken, now.Add(wait))
	}
}
