package bench

import (
	"math"
	"time"
)

// params are the sizes of an incident. A size that it does not use is zero.
type params struct {
	rate     float64       // callers a second
	jobs     float64       // in a herd
	workers  float64       // in a batch
	capacity float64       // calls a second, or a window if there is one
	latency  time.Duration // the mean time to answer
	duration time.Duration // of the trouble
	window   time.Duration // of the quota
	rolling  bool          // the window rolls and is not fixed
	shape    shape
}

// growth is how many times its base size each size is. Targets scale by it.
type growth struct{ rate, jobs, capacity, latency, duration float64 }

func (p params) over(base params) growth {
	return growth{
		rate:     p.rate / base.rate,
		jobs:     p.jobs / base.jobs,
		capacity: p.capacity / base.capacity,
		latency:  float64(p.latency) / float64(base.latency),
		duration: float64(p.duration) / float64(base.duration),
	}
}

// A variant is an incident's params with one thing changed.
type variant struct {
	name string
	params
}

// variants returns p with each size in turn at a third and at three times,
// with each other path shape, and with a rolling window.
func (p params) variants() []variant {
	var vs []variant
	for _, by := range []struct {
		suffix string
		f      float64
	}{{"_div3", 1.0 / 3}, {"_x3", 3}} {
		add := func(name string, used bool, change func(*params)) {
			if used {
				q := p
				change(&q)
				vs = append(vs, variant{name + by.suffix, q})
			}
		}
		add("rate", p.rate > 0, func(q *params) { q.rate *= by.f })
		add("jobs", p.jobs > 0, func(q *params) { q.jobs = math.Round(q.jobs * by.f) })
		add("workers", p.workers > 0, func(q *params) { q.workers = math.Round(q.workers * by.f) })
		add("capacity", p.capacity > 0, func(q *params) { q.capacity *= by.f })
		add("latency", p.latency > 0, func(q *params) { q.latency = times(q.latency, by.f) })
		add("duration", p.duration > 0, func(q *params) { q.duration = times(q.duration, by.f) })
		add("window", p.window > 0, func(q *params) { q.window = times(q.window, by.f) })
	}
	for _, s := range shapes {
		if s.name != p.shape.name {
			q := p
			q.shape = s
			vs = append(vs, variant{s.name, q})
		}
	}
	if p.window > 0 {
		q := p
		q.rolling = true
		vs = append(vs, variant{"rolling_window", q})
	}
	return vs
}
