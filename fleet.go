package respite

import (
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/respite/respite/internal/admission"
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
	Route  uint64        // key of the scope of calls that it covers; 0 for the whole origin
	Wait   time.Duration // the server's hint
	Age    time.Duration // of the outage
}

// A NoticeKind says what a [Notice] is about. Its values are safe to store.
type NoticeKind string

const (
	// NoticeHold holds Route for Wait, or lifts its hold if Wait is 0.
	NoticeHold NoticeKind = "hold"
	// NoticeOpen says that Route's circuit opened, or that a probe failed.
	NoticeOpen NoticeKind = "open"
	// NoticeProbe says that a probe has left, so others need send none.
	NoticeProbe NoticeKind = "probe"
	// NoticeClosed says that Route's circuit closed.
	NoticeClosed NoticeKind = "closed"
)

func (c *config) announce(n admission.Notice) {
	c.fleet.Announce(Notice{NoticeKind(n.Kind), n.Origin.String(), n.Scope, n.Wait, n.Age})
}

func (t *Transport) hear(n Notice) {
	scheme, host, _ := strings.Cut(n.Origin, "://")
	origin := admission.Origin{Scheme: scheme, Host: host}
	change := t.engine.Apply(admission.Notice{Kind: admission.NoticeKind(n.Kind), Origin: origin, Scope: n.Route, Wait: n.Wait, Age: n.Age})
	if change != 0 {
		t.config.notify(context.Background(), Event{Kind: circuitEvents[change], Origin: n.Origin, Reason: "told by the fleet"})
	}
}

func (c *config) fleetFailed(err error) {
	c.notify(context.Background(), Event{Kind: EventFleetError, Reason: "using local state", Err: err})
}

// takeToken asks the fleet for an attempt's share of the rate limit.
func (c *config) takeToken(ctx context.Context, origin admission.Origin, account uint64) time.Duration {
	wait, err := c.fleet.Take(ctx, fmt.Sprintf("%s %016x", origin, account), c.rate, c.burst)
	if err == nil {
		return wait
	}
	if ctx.Err() == nil {
		c.fleetFailed(err)
	}
	return 0
}
