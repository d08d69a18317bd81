package respite

import (
	"slices"
	"strings"
	"time"

	"github.com/sony/gobreaker/v2"
)

// An OriginStatus is what a transport knows of one origin at one moment.
type OriginStatus struct {
	Origin    string          // scheme and host
	Circuit   gobreaker.State // of its oldest open circuit, which may cover just one URL; half-open during a probe
	OpenSince time.Time       // zero while closed
	NextProbe time.Time       // likewise
	Holds     int             // URLs or routes that are paused by a 429 or a spent quota
	HeldUntil time.Time       // when the last of those ends
	Waiting   int             // places taken in queues
}

// Status lists, by name, the origins that have a declared limit or have had
// trouble in the last few minutes. Any other is healthy.
func (t *Transport) Status() (all []OriginStatus) {
	for _, s := range t.engine.Snapshot() {
		all = append(all, OriginStatus{s.Origin.String(), s.Circuit, s.OpenSince.Wall(), s.NextProbe.Wall(), s.Holds, s.HeldUntil.Wall(), s.Waiting})
	}
	slices.SortFunc(all, func(a, b OriginStatus) int { return strings.Compare(a.Origin, b.Origin) })
	return all
}
