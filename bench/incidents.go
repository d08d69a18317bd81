package bench

import (
	"math"
	"net/http"
	"time"
)

const (
	latency   = 50 * time.Millisecond
	calm      = 10 * time.Second // of healthy traffic before trouble starts
	batchJobs = 3000
)

var (
	herdSizes = params{jobs: 3000, capacity: 200, latency: latency, duration: 10 * time.Minute, shape: numeric}

	incidents = []incident{
		{"restart", interactive, params{latency: latency, duration: 4 * time.Second, shape: onePath}, restart},
		{"blip", interactive, params{rate: 100, latency: latency, duration: 2 * time.Second, shape: onePath}, blip},
		{"outage", interactive, params{rate: 100, latency: latency, duration: 10 * time.Minute, shape: onePath}, outage},
		{"herd", patient, herdSizes, herd(0, 750, 1.25)},
		{"limping herd", patient, herdSizes, herd(0.15, 1500, 1.5)},
		{"quota", interactive, params{workers: 50, capacity: 100, window: 10 * time.Second, latency: latency, shape: numeric}, quota},
		{"blind quota", interactive, params{workers: 50, capacity: 20, latency: latency, shape: numeric}, blindQuota},
		{"stray 429", interactive, params{rate: 100, latency: latency, duration: 2 * time.Second, shape: onePath}, stray429},
		{"flaky", interactive, params{rate: 100, latency: latency, shape: onePath}, flaky},
		{"overload", interactive, params{capacity: 100, latency: latency, duration: 5 * time.Minute, shape: onePath}, overload},
		{"neighbour", interactive, params{rate: 50, latency: latency, duration: 2 * time.Minute, shape: onePath}, neighbour},
		{"split quota", interactive, params{rate: 50, capacity: 5, latency: latency, duration: 2 * time.Minute, shape: onePath}, splitQuota},
	}
)

// Each bound below is its base figure times a law of growth, which is 1 at the
// base sizes. A law is held at 1 or more only where a fixed cost does not shrink.

// restart: a new client sends one request as the upstream goes down. A run
// averages over many such clients, which share nothing.
func restart(s *scene) []target {
	const clients = 200
	s.upstream.rule = down(0, s.duration)
	for n := range clients {
		s.callers.Go(func() { s.put(s.newClient(), request{mainToken, s.shape.path(n), callDeadline}) })
	}
	all := s.wait()
	return []target{
		atMost("lost", 100*all.lost()/clients, 1, "%"),
		// Grows with duration; the first quick tries are a fixed cost.
		atMost("calls", float64(len(s.upstream.hits))/clients, 7*max(1, s.grown.duration), ""),
	}
}

// blip: the upstream is down for a moment in a minute of traffic.
func blip(s *scene) []target {
	s.upstream.rule = down(calm, s.duration)
	all, g := s.traffic(time.Minute), s.grown
	return []target{
		atMost("lost", all.lost(), 0, ""),
		// Grows with calls in flight and with duration; the evidence to open a circuit is a fixed cost.
		atMost("failed calls", s.upstream.failed(), 80*max(1, g.rate*g.latency, g.duration), ""),
		// The blip, then a recovery that grows with round trips and backlog; the wait for a probe is fixed.
		atMost("p99", all.percentile(99), s.duration.Seconds()+2*max(1, g.latency, g.duration), " s"),
	}
}

// outage: the upstream is down for long, and traffic runs a minute past its return.
func outage(s *scene) []target {
	s.upstream.rule = down(calm, s.duration)
	back := calm + s.duration
	all, g := s.traffic(back+time.Minute), s.grown
	during := all.since(calm).where(func(c call) bool { return c.start < back })
	refused := during.where(func(c call) bool { return c.end-c.start <= time.Millisecond })
	return []target{
		// Grows with calls in flight and with duration; opening and the early probes are a fixed cost.
		atMost("failed calls", s.upstream.failed(), 200*max(1, g.rate*g.latency, g.duration), ""),
		atLeast("refused within 1 ms", 100*refused.count()/during.count(), 90, "%"),
		atMost("traffic lost after it", all.since(back).lost()/s.rate, 5, " s"),
	}
}

// herd: jobs start into an outage, and the upstream comes back fragile. It
// refuses calls over its capacity with a bare 503, and of the calls it has
// spent capacity on it fails the share limp.
func herd(limp, failedCalls, slack float64) func(*scene) []target {
	return func(s *scene) []target {
		server, room := &fragile{limit: collapseLoad * s.capacity, downUntil: s.duration}, capacity(s.capacity)
		s.upstream.rule = failWhen(http.StatusServiceUnavailable, func(at time.Duration) bool {
			return server.refuses(at) || room.refuses(at) || s.upstream.chance(limp)
		})
		all, g := s.stampede(), s.grown
		return []target{
			atMost("lost", all.lost(), 0, ""),
			atMost("collapses", server.collapses, 0, ""),
			// Grows with calls in flight, at the start and atop the ramp, and with duration; each is a floor for the rest.
			atMost("failed calls", s.upstream.failed(), failedCalls*max(1, g.jobs*g.latency, g.capacity*g.latency, g.duration), ""),
			// The ideal is jobs over capacity; the 5 s to ramp grow with round trips, and the wait for a probe is fixed.
			atMost("done after its return", all.done()-s.duration.Seconds(), slack*s.jobs/s.capacity+5*max(1, g.latency), " s"),
		}
	}
}

// quota: a batch meets a quota that the upstream announces. Only the first
// seed starts the batch as a window opens.
func quota(s *scene) []target {
	limit := math.Round(s.capacity)
	w := &window{start: s.upstream.start, limit: int(limit), length: s.window, rolling: s.rolling}
	if s.seed > 0 {
		w.phase = times(s.window, s.random().Float64())
	}
	s.upstream.rule = w.rule
	all := s.batch(batchJobs)
	return []target{
		atMost("lost", all.lost(), 0, ""),
		// 1% of jobs, plus the part of the first wave that is over the limit before any answer is back.
		atMost("429s", s.upstream.failed(), 0.01*batchJobs+max(0, s.workers-limit), ""),
		// The ideal is jobs over the quota's rate.
		atMost("done", all.done(), 1.05*batchJobs/limit*s.window.Seconds(), " s"),
	}
}

// blindQuota: a batch meets a limit, with a second of burst, that only bare 429s reveal.
func blindQuota(s *scene) []target {
	limit := &bucket{rate: s.capacity, burst: s.capacity}
	s.upstream.rule = failWhen(http.StatusTooManyRequests, limit.refuses)
	all := s.batch(batchJobs)
	return []target{
		atMost("lost", all.lost(), 0, ""),
		// 2% of jobs, plus however many more than the base's 30 the first wave is over the burst.
		atMost("429s", s.upstream.failed(), 0.02*batchJobs+max(0, s.workers-limit.burst-30), ""),
		// The ideal is jobs over capacity.
		atMost("done", all.done(), 1.1*batchJobs/s.capacity, " s"),
	}
}

// stray429: a burst of bare 429s, and a few throughout, with no limit behind them.
func stray429(s *scene) []target {
	end := calm + s.duration
	s.upstream.rule = failWhen(http.StatusTooManyRequests, func(at time.Duration) bool {
		return calm <= at && at < end || s.upstream.chance(0.005)
	})
	settled := end + 23*time.Second // 25 s after the base burst began
	all := s.traffic(settled + 30*time.Second)
	return []target{
		atMost("lost", all.lost(), 0, ""),
		// In proportion to latency.
		atMost("p90 once settled", 1000*all.since(settled).percentile(90), 100*s.grown.latency, " ms"),
	}
}

// flaky: a fifth of calls fail at random, for two minutes.
func flaky(s *scene) []target {
	s.upstream.rule = failWhen(http.StatusServiceUnavailable, func(time.Duration) bool { return s.upstream.chance(0.2) })
	all := s.traffic(2 * time.Minute)
	return []target{
		atMost("lost", 100*all.lost()/all.count(), 0.1, "%"),
		// Grows with latency; the backoff is a fixed cost.
		atMost("p99", all.percentile(99), 0.5*max(1, s.grown.latency), " s"),
	}
}

// overload: demand is half as much again as capacity, and each bare 503 costs
// the upstream a quarter of a success. Demand is swept with capacity: a third
// of it alone is no overload, and at three times the refusals alone are too much.
func overload(s *scene) []target {
	room := capacity(s.capacity)
	room.refusalCost = 0.25
	s.upstream.rule = failWhen(http.StatusServiceUnavailable, room.refuses)
	s.stream(1.5*s.capacity, s.duration, mainToken, s.shape.path)
	// Draining a backlog afterwards is not service, and failing fast is not speed.
	served := s.wait().where(func(c call) bool { return c.ok && c.end <= s.duration })
	return []target{
		atLeast("capacity served", 100*served.count()/(s.capacity*s.duration.Seconds()), 81, "%"),
		// Grows with latency; the backoff is a fixed cost.
		atMost("p50 of those served", served.percentile(50), 0.25*max(1, s.grown.latency), " s"),
	}
}

// neighbour: healthy calls share a host with a throttled token, which asks for
// the same paths, and share their token with a broken path.
func neighbour(s *scene) []target {
	const throttled, broken = "Bearer throttled", "/reports/export"
	s.upstream.rule = func(req *http.Request, _ time.Duration, h http.Header) int {
		switch {
		case req.Header.Get("Authorization") == throttled:
			h.Set("Retry-After", "5")
			return http.StatusTooManyRequests
		case req.URL.Path == broken:
			return http.StatusServiceUnavailable
		}
		return http.StatusOK
	}
	s.stream(20*s.grown.rate, s.duration, throttled, s.shape.path)
	s.stream(10*s.grown.rate, s.duration, mainToken, func(int) string { return broken })
	return unharmed(s, s.traffic(s.duration).where(func(c call) bool { return c.token == mainToken && c.path != broken }))
}

// splitQuota: one token's searches are over a limit of their own, and its other calls have none.
func splitQuota(s *scene) []target {
	const search = "/contacts/search"
	limit, g := capacity(s.capacity), s.grown
	s.upstream.rule = func(req *http.Request, at time.Duration, _ http.Header) int {
		if req.URL.Path == search && limit.refuses(at) {
			return http.StatusTooManyRequests
		}
		return http.StatusOK
	}
	s.stream(20*g.rate, s.duration, mainToken, func(int) string { return search })
	healthy := s.traffic(s.duration).where(func(c call) bool { return c.path != search })
	// Grows with the searches allowed; first finding the limit is a fixed cost.
	return append(unharmed(s, healthy), atMost("429s", s.upstream.failed(), 150*max(1, g.capacity*g.duration), ""))
}

// unharmed requires that healthy calls did not notice the trouble beside them.
func unharmed(s *scene, healthy calls) []target {
	return []target{
		atMost("healthy calls lost", healthy.lost(), 0, ""),
		// In proportion to latency.
		atMost("healthy p99", 1000*healthy.percentile(99), 80*s.grown.latency, " ms"),
	}
}
