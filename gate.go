package respite

import (
	"time"

	"github.com/respite/respite/internal/line"
	"github.com/respite/respite/internal/table"
)

// A gate is a record that can make a request wait: a lane, a quota, a declared
// limit or an upstream. Its methods require that shared.mu is held.
type gate interface {
	// opening says when the gate lets a request through.
	opening(now time.Time, p plea) opening
	// pass lets one through, and returns its ticket with the gate's mark.
	pass(now time.Time, p plea, t ticket) ticket
	post() *station
}

// A plea is what gates know of a request.
type plea struct {
	route            uint64
	since            time.Time     // when it first asked
	waited           time.Duration // in queues, before its earlier attempts
	maxWait, rideOut time.Duration
	askedFleet       time.Time // for a token of the shared limit
	queued           int       // other requests at its gates, once it passes
}

// An opening is a gate's answer to a plea.
type opening struct {
	reason Reason
	line   *line.Line
	at     time.Time // when the first in line should look again; open if not after now

	notBefore time.Time     // the soonest that waiting can end
	gap       time.Duration // what each waiter ahead adds to that
	guess     bool          // the gap may well shrink
	lastCall  time.Time     // when a request without patience stops waiting; zero for never
}

// unforeseen is the time of an opening that only another request can bring about.
var unforeseen = table.Pinned

// A ticket is an attempt's leave to go. It is zero if there were no gates.
type ticket struct {
	sent   time.Time
	number uint64 // on shared.clock

	laned     bool      // so its whole quota is wanted
	quota     *quota    // counts it as in flight
	overdrawn bool      // it tests a quota that should be spent
	slot      *limit    // counts it as running
	probing   *upstream // waits to hear from it
	ramped    bool
}

// A station is the part that all gates have in common.
type station struct {
	key    key
	origin string
	line   line.Line
	until  time.Time // the end of its latest trouble
	booked time.Time // the next return free for a released job
}

func (s *station) post() *station { return s }

// Until keeps a gate in the table while anyone waits at it.
func (s *station) Until() time.Time {
	if s.line.Len() > 0 {
		return table.Pinned
	}
	return s.until
}

const (
	returnGap  = 20 * time.Millisecond // between released jobs, where no rate is known
	maxBooking = 10 * time.Minute      // beyond the gate's opening
)

// book gives a released job its own time to return. Such jobs wait in no line,
// so this is what brings a crowd of them back as a stream.
func (s *station) book(from time.Time, o opening) time.Time {
	gap := o.gap
	if gap == 0 || o.guess {
		gap = returnGap
	}
	if s.booked.Sub(from) > maxBooking {
		return from.Add(Spread(maxBooking))
	}
	at := later(s.booked, from)
	s.booked = at.Add(gap)
	return at
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// sooner takes a zero time for never.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
