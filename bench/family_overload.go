package bench

import (
	"math"
	"net/http"
	"time"
)

// In these families demand is more than the upstream can serve.
var overloadFamilies = []family{
	{"overload", interactive, overload},
	{"brownout", interactive, brownout},
	{"reindex", interactive, reindex},
	{"over-limit", interactive, overLimit},
	{"no-deadlines", interactive, noDeadlines},
}

// overload: the server sheds the excess with 503s, and each costs it a quarter of a success.
func overload(s *scene) []target {
	_, targets := overloadWithin(s, callDeadline)
	return targets
}

// noDeadlines: the same, but callers would wait for ever, so the client must shed for them.
func noDeadlines(s *scene) []target {
	all, targets := overloadWithin(s, 0)
	return append(targets, atMost("p99 to end", all.timeToEnd(99), callDeadline.Seconds(), " s"))
}

func overloadWithin(s *scene, deadline time.Duration) (calls, []target) {
	rtt, capacity := s.drawRTT(), s.number("capacity", 20, 200)
	demand := capacity * s.number("load", 1.2, 3)
	room := s.drawBucket(capacity, 250*time.Millisecond)
	room.refusalCost = 0.25
	s.drawTransit()
	s.upstream.serve(room.refuseWith(http.StatusServiceUnavailable))
	run := period{0, timeFor(8000, demand, time.Minute, 3*time.Minute)}
	s.abandonAt(run.until + 2*callDeadline)
	all := s.stream(run.until, demand, s.records(contacts).within(deadline))
	s.wait()
	return all.calls, []target{
		servedAtLeast(all.calls, run, capacity, 90),
		atMost("served p50", all.servedIn(run).timeToEnd(50), 0.5+2*rtt.Seconds(), " s"),
	}
}

// brownout: the server queues the excess, gives no error, and works for callers who have left.
func brownout(s *scene) []target {
	const surge, judged, end = 20 * time.Second, 30 * time.Second, 80 * time.Second
	rtt := s.drawRTT()
	n := max(2, math.Round(s.logUniform("capacity", 20, 200)*rtt.Seconds()))
	capacity := n / rtt.Seconds()
	s.note("threads", n)
	s.note("capacity", capacity)
	deadline := max(seconds(s.logUniform("deadline", 1, 5)), 10*rtt)
	s.noteDuration("deadline", deadline)
	s.upstream.serve(threads(int(n)))
	next := s.records(contacts).within(deadline)
	s.stream(surge, capacity/2, next)
	excess := s.streamFrom(surge, end, capacity*s.number("load", 1.2, 3), next)
	s.wait()
	return []target{servedAtLeast(excess.calls, period{judged, end}, capacity, 85)}
}

// reindex: a batch with far too many workers fills that queue, and queries with short deadlines share it.
func reindex(s *scene) []target {
	const queryShare = 0.1
	rtt, n := s.drawRTT(), s.count("threads", 2, 16)
	capacity := float64(n) / rtt.Seconds()
	ideal := max(900*rtt, 15*time.Second)
	s.upstream.serve(threads(n))
	jobs := int((1 - queryShare) * capacity * ideal.Seconds())
	batch := s.batch(jobs, n*s.count("workers/thread", 10, 40), s.jobs(contacts))
	queries := s.stream(ideal, queryShare*capacity, s.searches().within(8*rtt))
	s.wait()
	return []target{
		lostAtMost(queries.since(ideal/3), 5).of("queries"),
		noneLost(batch.calls).of("batch"),
		doneWithin(batch.calls, ideal.Seconds(), 1.3).of("batch"),
	}
}

// overLimit: demand is over a limit that only bare 429s reveal, and calls cannot wait long.
func overLimit(s *scene) []target {
	rtt, limit := s.drawRTT(), s.number("limit", 5, 100)
	demand := limit * s.number("load", 1.15, 3)
	deadline := times(rtt, s.number("deadline/rtt", 5, 30))
	s.drawTransit()
	// With less burst, random arrivals that cannot wait could not fill the limit.
	s.upstream.serve(s.drawBucket(limit, time.Second).refuseWith(http.StatusTooManyRequests))
	run := period{0, timeFor(5000, demand, time.Minute, 5*time.Minute)}
	all := s.stream(run.until, demand, s.records(contacts).within(deadline))
	s.wait()
	late := s.upstream.count(func(h hit) bool { return h.status == http.StatusOK && h.abandoned })
	return []target{
		servedAtLeast(all.calls, run, limit, 85),
		atMost("accepted too late", percent(late, s.upstream.answered(http.StatusOK)), 1, "%"),
		atMost("429s", percent(s.upstream.failed(), s.upstream.attempts()), 10, "%"),
	}
}
