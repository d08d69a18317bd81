package respite

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sony/gobreaker/v2"
)

// An OriginStatus is what a transport knows of one origin at one moment.
type OriginStatus struct {
	Origin    string          // scheme and host
	Circuit   gobreaker.State // half-open while a probe is under way
	OpenSince time.Time       // zero while closed
	NextProbe time.Time       // likewise
	Holds     int             // kinds of call that are paused by a 429 or a spent quota
	HeldUntil time.Time       // when the last of those ends
	Waiting   int             // places taken in queues
}

// Status lists, by name, the origins that have a declared limit or have had
// trouble in the last few minutes. Any other is healthy.
func (t *Transport) Status() []OriginStatus {
	return slices.SortedFunc(maps.Values(t.shared.status()), func(a, b OriginStatus) int { return strings.Compare(a.Origin, b.Origin) })
}

func (s *shared) status() map[string]OriginStatus {
	now := s.lock()
	defer s.mu.Unlock()
	all := map[string]OriginStatus{}
	for record := range s.records.Values() {
		g, ok := record.(gate)
		if !ok || now.Sub(record.Until()) > forgetAfter {
			continue
		}
		st := all[g.post().origin]
		st.Origin = g.post().origin
		st.Waiting += g.post().line.Len()
		switch g := g.(type) {
		case *lane:
			if until := g.pausedUntil(); until.After(now) {
				st.Holds, st.HeldUntil = st.Holds+1, later(st.HeldUntil, until)
			}
			if g.quota != nil && g.quota.lastLane == g.key.id {
				st.Waiting += g.quota.line.Len()
			}
		case *upstream:
			st.Waiting += g.strangers.Len()
			if c := &g.circuit; c.open() {
				st.Circuit, st.OpenSince, st.NextProbe = gobreaker.StateOpen, c.openedAt, c.nextProbe
				if c.leaseEnd.After(now) {
					st.Circuit = gobreaker.StateHalfOpen
				}
			}
		}
		all[st.Origin] = st
	}
	return all
}
