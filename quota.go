package respite

import (
	"time"

	"github.com/respite/respite/internal/pace"
)

// A quota is the gate for a server's own count. Several lanes may share one.
type quota struct {
	station
	count    pace.Count
	kind     uint64 // hash of the account, the quota's name and its size
	lastLane uint64 // that reported it
}

// A pool is the quota that other routes reporting the same kind may share.
type pool struct {
	quota *quota
	until time.Time
}

func (p *pool) Until() time.Time { return p.until }

func (q *quota) opening(now time.Time, p plea) opening {
	o := opening{reason: ReasonQuota, line: &q.line}
	if !q.count.Free() {
		o.at = q.count.ProbeAt()
	}
	if q.count.Spent() {
		o.waitFor(now, q.count.Reset(), p)
	}
	return o
}

func (q *quota) pass(now time.Time, _ plea, t ticket) ticket {
	t.quota, t.overdrawn = q, q.count.Spent() && q.count.Reset().After(now)
	q.count.Send(now)
	return t
}

// followQuota updates the lane's count. Headers do not say which routes share a
// quota, so routes share one while their readings fit a single counter.
// It requires that mu is held.
func (s *shared) followQuota(l *lane, account uint64, r *report) {
	if r.Health == Alive && r.overdrawn && r.Quota.spent() {
		l.quotaIsLoose = true
	}
	if l.quotaIsLoose || r.Health == Alive && !r.Quota.Known && r.quota != nil && !r.sent.Before(r.quota.count.Reset()) {
		l.quota = nil // the server has stopped counting
		return
	}
	if !r.Quota.Known {
		return
	}
	reading := pace.Reading{
		Remaining: max(r.Quota.Remaining, 0), Reset: r.now.Add(min(r.Quota.Reset, maxHold)),
		Sent: r.number, Arrived: r.arrived,
	}
	kind := mix(account+uint64(r.Quota.Limit), r.Quota.Name)
	fits := func(q *quota) bool { return q.kind == kind && !q.count.Contradicts(reading) }

	k := key{l.key.origin, kind, kindPool}
	p := find[*pool](s, k)
	switch {
	case l.quota != nil && l.quota.lastLane != l.key.id && !fits(l.quota):
		l.quota, l.quotaIsOwn = nil, true
	case p != nil && p.quota != l.quota && !l.quotaIsOwn && p.quota.count.SameWindow(reading):
		if l.quotaIsOwn = !fits(p.quota); !l.quotaIsOwn {
			l.quota = p.quota
		}
	}
	if l.quota == nil {
		l.quota = new(quota)
	}
	q := l.quota
	q.kind, q.lastLane = kind, l.key.id
	q.count.Update(r.now, reading)
	q.line.WakeFirst()

	switch {
	case l.quotaIsOwn:
	case p == nil:
		s.add(k, &pool{q, r.now})
	default:
		p.quota, p.until = q, r.now
	}
}
