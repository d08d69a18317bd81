package bench

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// TestTargets holds respite to nine in ten worlds of a fixed seed, and to every
// world in which it should do no harm.
func TestTargets(t *testing.T) {
	const seed, worlds = 1, 2
	r := measure(t, groups, []client{subject}, seed, worlds)
	var misses []outcome
	for _, g := range groups {
		for _, o := range r.of(subject, g.families...) {
			if o.met() || wasBadLuck(t, o.world) {
				continue
			}
			assert.NotEqual(t, doNoHarm, g.name, "%s", o)
			misses = append(misses, o)
		}
	}
	for _, o := range misses {
		t.Log(o)
	}
	assert.LessOrEqual(t, len(misses), worlds*len(r.families())/10, "worlds missed")
}

// wasBadLuck reports whether a missed world is met in both of two more runs.
// The seed fixes the world, but not respite's jitter or the order of goroutines.
func wasBadLuck(t *testing.T, w world) bool {
	for range 2 {
		_, targets := w.run(t, subject)
		if len(missed(targets)) > 0 {
			return false
		}
	}
	return true
}
