package respite

import "time"

// record shares the last attempt's verdict with other requests, and gives back its ticket.
func (c *call) record() {
	s, a := &c.transport.shared, &c.last
	if slot := c.ticket.slot; slot != nil && a.Response != nil {
		c.ticket.slot = nil
		s.freeAfterBody(c.req.Context(), a.Response, slot)
	}
	uneventful := a.verdict.Health == Alive && !a.verdict.Quota.low()
	if a.verdict.Health == Untested || uneventful && !s.mayKnow(c.req, &c.target) {
		s.abandon(&c.ticket)
		return
	}
	c.target.identify(c.config, c.req)
	news := s.learn(&c.target, &c.ticket, a, c.release != nil)
	s.announce(news[:]...)
}

// A report is an attempt as the gates see it.
type report struct {
	Verdict
	ticket
	now     time.Time
	arrived uint64 // on shared.clock
	route   uint64
}

// learn updates the records, and returns what the fleet should hear.
func (s *shared) learn(t *target, tk *ticket, a *attempt, released bool) (news [2]Notice) {
	now := s.lock()
	defer s.mu.Unlock()

	r := report{Verdict: a.verdict, ticket: *tk, now: now, arrived: s.tick()}
	s.giveBack(tk)
	if !s.config.uses(QuotaPacing) {
		r.Quota = Quota{}
	}
	var learnAt time.Time
	if r.Health == Throttling || r.Quota.low() {
		learnAt = now
	}
	r.route = s.routeOf(t, learnAt)

	l := s.laneOf(t, r.route, learnAt)
	if l != nil {
		if r.Health == Throttling && !r.Quota.spent() && s.config.uses(LearnedRate) {
			s.learnRate(l, t.account, &r)
		}
		news[0] = l.record(&r)
		s.followQuota(l, t.account, &r)
		l.line.WakeFirst()
		s.records.Review(l.key)
	}

	var failedAt time.Time
	if r.Health == Failing {
		failedAt = now
	}
	u := s.upstreamOf(t, failedAt)
	if u != nil {
		a.change, news[1] = u.record(&r)
		if r.Health == Failing && u.overBudget() {
			a.overBudget = u
		}
		s.records.Review(u.key)
	}

	if r.Retry != RetryNever {
		look := admission{target: *t, released: released}
		a.blockedFor = s.blockedFor(now, &look)
	}
	return news
}

// blockedFor is how long a hold or an open circuit would keep a request back,
// spread out. It requires that mu is held.
func (s *shared) blockedFor(now time.Time, a *admission) (wait time.Duration) {
	s.findGates(now, a)
	for _, g := range a.gates {
		if g == nil {
			continue
		}
		if o := g.opening(now, a.plea); o.notBefore.After(now) {
			wait = max(wait, a.returnAt(now, g, o, o.notBefore).Sub(now))
		}
	}
	return wait
}

// abandon gives back a ticket whose attempt teaches nothing.
func (s *shared) abandon(t *ticket) {
	if t.quota == nil && t.slot == nil && t.probing == nil {
		*t = ticket{}
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.giveBack(t)
}

// giveBack requires that mu is held.
func (s *shared) giveBack(t *ticket) {
	if q := t.quota; q != nil {
		q.count.Land()
		q.line.WakeFirst()
	}
	if l := t.slot; l != nil {
		l.running--
		l.line.WakeFirst()
		s.records.Review(l.key)
	}
	if u := t.probing; u != nil {
		u.circuit.endProbe(t.number)
		u.wake()
	}
	*t = ticket{}
}
