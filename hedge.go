package respite

import (
	"context"
	"slices"
	"time"
)

// Hedging says when a request is slow enough to be sent twice, for [WithHedging].
//
// Only an idempotent request with no body, or with GetBody, is hedged. A hedge
// counts as an attempt. None is sent if it would have to wait at a limit, while
// the upstream is failing or throttling, or for more than a tenth of calls.
type Hedging struct {
	// After is a fixed delay or, with a Quantile, the least one.
	After time.Duration
	// Quantile, such as 0.95, takes the delay from the route's recent latencies.
	Quantile float64
}

const (
	latencySamples = 256 // kept for each route
	latencyRefresh = 32  // samples between sorts, and before the first hedge

	callsPerHedge = 10
	hedgeBurst    = 10

	// calm is how long after a failure or a 429 hedges stay off.
	calm = 2 * time.Second
)

// A latency is one route's recent response times, and its allowance of hedges.
type latency struct {
	samples  []float32 // seconds
	seen     int
	quantile time.Duration
	debt     int // calls to go until the allowance is full
	until    time.Time
}

func (l *latency) Until() time.Time { return l.until }

func (l *latency) add(took time.Duration, quantile float64) {
	if l.debt = max(l.debt-1, 0); quantile == 0 {
		return
	}
	if len(l.samples) < latencySamples {
		l.samples = append(l.samples, 0)
	}
	l.samples[l.seen%latencySamples] = float32(took.Seconds())
	if l.seen++; l.seen%latencyRefresh == 0 {
		sorted := slices.Sorted(slices.Values(l.samples))
		l.quantile = saturate(float64(sorted[int(quantile*float64(len(sorted)))]) * float64(time.Second))
	}
}

// withLatency runs use on the record of t's route, with mu held.
func (s *shared) withLatency(t *target, use func(now time.Time, l *latency)) {
	now := s.lock()
	defer s.mu.Unlock()
	anyAccount := target{originHash: t.originHash, verb: t.verb, path: t.path}
	k := key{t.originHash, s.routeOf(&anyAccount, now), kindLatency}
	l := find[*latency](s, k)
	if l == nil {
		l = &latency{until: now}
		s.add(k, l)
	}
	l.until = now
	use(now, l)
}

// A runner is one of the two attempts in a race.
type runner struct {
	attempt
	ticket   ticket
	began    time.Time
	cancel   context.CancelFunc
	panicked any
}

func (c *call) mayHedge() bool {
	c.target.identify(c.config, c.req)
	return c.release == nil && (!hasBody(c.req) || c.req.GetBody != nil) && c.req.Header.Get("Upgrade") == "" && c.idempotent()
}

// race sends the call's attempt, and a hedge if it is slow. The first final
// answer becomes the call's; failing that, the last.
func (c *call) race() {
	s, began := &c.transport.shared, time.Now()
	timer := time.NewTimer(c.hedgeDelay())
	defer timer.Stop()

	ended := make(chan *runner, 2)
	running := []*runner{c.launch(c.last, ended)}
	defer func() { callOff(s, running, ended) }()
	for {
		select {
		case <-timer.C:
			if !c.admitHedge() {
				continue
			}
			var hedge attempt
			if err := c.begin(&hedge); err != nil {
				s.abandon(&c.ticket)
				continue
			}
			c.history.mayHaveRun = true
			running = append(running, c.launch(hedge, ended))
			c.emit(Event{Kind: EventHedge, Attempt: c.attempts, Reason: "slow", Duration: time.Since(began)})
		case r := <-ended:
			running = slices.DeleteFunc(running, func(other *runner) bool { return other == r })
			hint := c.last.verdict.Wait
			if c.last, c.ticket = r.attempt, r.ticket; r.panicked != nil {
				panic(r.panicked)
			}
			c.weigh(r.began)
			v := &c.last.verdict
			if v.Wait = max(v.Wait, hint); v.Health == Alive {
				s.withLatency(&c.target, func(now time.Time, l *latency) { l.add(now.Sub(began), c.config.hedging.Quantile) })
			}
			if len(running) == 0 || c.last.Err == nil && v.Retry == RetryNever {
				return
			}
			c.last.dropResponse()
		}
	}
}

// hedgeDelay is endless while too little is known.
func (c *call) hedgeDelay() (delay time.Duration) {
	h := c.config.hedging
	c.transport.shared.withLatency(&c.target, func(_ time.Time, l *latency) {
		if delay = max(h.After, l.quantile); h.Quantile > 0 && l.seen < latencyRefresh {
			delay = longest
		}
	})
	return delay
}

// admitHedge gets a ticket, if the upstream is well and one is to be had at once.
func (c *call) admitHedge() (ok bool) {
	if !c.config.allows(c.attempts+c.skipped+1) || interrupted(c.req) != nil {
		return false
	}
	s, a := &c.transport.shared, c.newAdmission()
	if !a.giveUp.IsZero() && !a.giveUp.After(a.plea.since) {
		return false
	}
	s.withLatency(&c.target, func(now time.Time, l *latency) {
		s.findGates(now, &a)
		u, _ := a.gates[atUpstream].(*upstream)
		route, _ := a.gates[atLane].(*lane)
		failing := u != nil && (u.circuit.open() || u.budget.Spent() || now.Sub(u.until) < calm)
		throttling := route != nil && (route.pacer.rate.On() || now.Sub(route.refusedAt) < calm)
		if ok = !failing && !throttling && l.debt < callsPerHedge*hedgeBurst; ok {
			l.debt += callsPerHedge
		}
	})
	if !ok {
		return false
	}
	a.giveUp, a.patient = a.plea.since, false
	_, end := c.queue(&a)
	return end == nil
}

// launch starts an attempt that takes over the call's ticket.
func (c *call) launch(a attempt, ended chan<- *runner) *runner {
	ctx, cancel := context.WithCancel(c.req.Context())
	r := &runner{attempt: a, ticket: c.ticket, began: time.Now(), cancel: cancel}
	c.ticket = ticket{}
	base, timeout := c.transport.base, c.config.attemptTimeout
	go func() {
		defer func() {
			if r.panicked = recover(); r.Response == nil {
				cancel()
			} else {
				afterBody(r.Response, cancel)
			}
			ended <- r
		}()
		r.send(ctx, base, timeout)
	}()
	return r
}

// callOff cancels the attempts that lost, and clears up when they return.
func callOff(s *shared, losers []*runner, ended <-chan *runner) {
	for _, loser := range losers {
		loser.cancel()
		go func() {
			r := <-ended
			r.dropResponse()
			s.abandon(&r.ticket)
		}()
	}
}
