package respite

import (
	"time"

	"github.com/respite/respite/internal/pace"
)

// throttleTemper doubts a few 429s at first, since some are strays. Once the
// limit is confirmed, two close together are enough, which wastes fewer.
var throttleTemper = pace.Temper{
	Start:     10,
	Step:      1,
	EaseIn:    6 * time.Second,
	Searching: pace.Doubt{Margin: 0.1, Alarm: 2.2},
	Confirmed: pace.Doubt{Margin: 0.01, Alarm: 1.5},
	MaxCruise: time.Minute,
}

// ownLimitProof is how many 429s in a row, all for one of the routes that share
// a pacer, show that the limit is that route's alone.
const ownLimitProof = 5

// A pacer is the rate that 429s have taught one lane, or several of one account.
type pacer struct {
	rate     pace.Rate
	shared   bool
	lastLane uint64 // that was refused
	streak   int    // and how many times running
	until    time.Time
}

func newPacer() *pacer { return &pacer{rate: pace.Rate{Temper: &throttleTemper}} }

func (p *pacer) Until() time.Time { return p.until }

// learnRate takes in a 429 that no quota explains. Routes under one hidden limit
// would fight over it, so those that are throttled at the same time share a
// pacer, until the refusals single one out. It requires that mu is held.
func (s *shared) learnRate(l *lane, account uint64, r *report) {
	p := l.pacer
	wasOn := p.rate.On()
	p.rate.Refuse(r.now, r.sent)
	if p.lastLane != l.key.id {
		p.streak = 0
	}
	p.lastLane, p.streak, p.until = l.key.id, p.streak+1, r.now

	switch {
	case p.shared && p.streak >= ownLimitProof:
		l.pacer, l.paceIsOwn = &pacer{rate: p.rate}, true
		p.rate.Search()
	case !wasOn && p.rate.On() && !l.paceIsOwn:
		k := key{l.key.origin, account, kindPacer}
		common := find[*pacer](s, k)
		if common == nil {
			common = &pacer{until: r.now}
			s.add(k, common)
		}
		if common.shared = common.rate.On() && !common.rate.Stale(r.now); !common.shared {
			*common = *p
		}
		l.pacer, common.streak = common, 0
		common.rate.Search()
	}
}
