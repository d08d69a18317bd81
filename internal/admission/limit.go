package admission

import (
	"time"

	"github.com/respite/respite/internal/limiter"
	"github.com/respite/respite/internal/mono"
)

// A Limit is the rate and concurrency that the user has declared.
type Limit struct {
	Gap        time.Duration // between attempts; 0 for no limit
	Burst      int
	Concurrent int // 0 for no limit
	ByAccount  bool
}

// Declared reports whether there is any limit.
func (l *Limit) Declared() bool { return l.Gap > 0 || l.Concurrent > 0 }

// A declared is the use of a Limit by an origin or an account.
type declared struct {
	gateBase
	*Limit
	pacer    limiter.Pacer
	fleetDue mono.Time // when the fleet may have a token again
	running  int
}

func (o *origin) declaredFor(now mono.Time, call *Call) *declared {
	limit := &o.limit
	if o.config.Limit.ByAccount {
		limit = &o.node(now, call.target.Account).limit
	}
	if *limit == nil {
		*limit = &declared{Limit: &o.config.Limit}
	}
	return *limit
}

func (d *declared) gate(now mono.Time) gate {
	g := gate{gateBase: &d.gateBase, limit: d, reason: RateLimit, gap: d.Gap, steady: true}
	g.at = max(d.pacer.Next(d.Gap, d.Burst), d.fleetDue)
	g.notBefore = g.at
	switch full := d.Concurrent > 0 && d.running >= d.Concurrent; {
	case full && g.at <= now:
		g.reason, g.at = Concurrency, mono.Never
	case d.Gap == 0:
		g.reason = Concurrency
	}
	return g
}

// end is when a declared, which may be nil, is as good as new.
func (d *declared) end() mono.Time {
	switch {
	case d == nil:
		return 0
	case d.running > 0 || d.queue.Len() > 0:
		return mono.Never
	}
	return d.pacer.Next(d.Gap, 1)
}

// A Slot is an attempt's place under a declared concurrency limit.
type Slot struct {
	origin *origin
	limit  *declared
}

// Free gives the place up. It must be called once.
func (s Slot) Free() {
	s.origin.mu.Lock()
	defer s.origin.mu.Unlock()
	s.limit.free()
}

func (d *declared) free() {
	d.running--
	d.queue.Wake()
}
