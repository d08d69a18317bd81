package bench

import (
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// An incident is something that happens to API clients.
type incident struct {
	name string
	mode mode
	base params
	play func(*scene) []target
}

// A result holds each target with its median figure, and the first run.
type result struct {
	targets []target
	first   *scene
}

func (r result) won() bool {
	return !slices.ContainsFunc(r.targets, func(t target) bool { return !t.met() })
}

// measure replays the incident at p with the seeds 0 to runs-1. Of an even
// number of runs it takes the higher of the two middle figures.
func (in incident) measure(t *testing.T, c contender, p params, runs int) result {
	var r result
	figures := map[string][]float64{}
	for seed := range runs {
		s, targets := in.replay(t, c, p, uint64(seed))
		if seed == 0 {
			r = result{targets, s}
		}
		for _, tg := range targets {
			figures[tg.name] = append(figures[tg.name], tg.figure)
		}
	}
	for i, tg := range r.targets {
		slices.Sort(figures[tg.name])
		r.targets[i].figure = figures[tg.name][runs/2]
	}
	return r
}

func (in incident) replay(t *testing.T, c contender, p params, seed uint64) (s *scene, targets []target) {
	synctest.Test(t, func(*testing.T) {
		s = &scene{params: p, grown: p.over(in.base), seed: seed}
		// The virtual clock starts on a whole second, which would flatter a
		// client that reads times from headers.
		time.Sleep(times(time.Second, s.random().Float64()))
		s.upstream = &upstream{start: time.Now(), latency: p.latency, rand: s.random()}
		s.newClient = func() http.RoundTripper { return c.build(s.upstream, in.mode) }
		s.client = s.newClient()
		targets = in.play(s)
		time.Sleep(time.Minute) // synctest fails a run that leaves a goroutine asleep
	})
	return s, targets
}
