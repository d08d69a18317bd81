package bench

import (
	"math"
	"slices"
	"time"
)

// A call is one request as its caller saw it, retries and waits included.
type call struct {
	request
	start, end time.Duration
	ok         bool // it ended in a 200
}

type calls []call

func (cs calls) where(keep func(call) bool) calls {
	return slices.DeleteFunc(slices.Clone(cs), func(c call) bool { return !keep(c) })
}

func (cs calls) since(t time.Duration) calls {
	return cs.where(func(c call) bool { return c.start >= t })
}

func (cs calls) count() float64 { return float64(len(cs)) }

func (cs calls) lost() float64 { return cs.where(func(c call) bool { return !c.ok }).count() }

// percentile returns the nearest-rank percentile of the calls' times, in
// seconds. Lost calls count, at the time they took to fail.
func (cs calls) percentile(p float64) float64 {
	if len(cs) == 0 {
		return math.Inf(1)
	}
	took := make([]time.Duration, len(cs))
	for i, c := range cs {
		took[i] = c.end - c.start
	}
	slices.Sort(took)
	return took[int(math.Ceil(p*cs.count()/100))-1].Seconds()
}

// done returns the second at which the last call succeeded. Work that lost a
// call is never done, or giving up would be the fastest way to finish.
func (cs calls) done() float64 {
	var last time.Duration
	for _, c := range cs {
		if !c.ok {
			return math.Inf(1)
		}
		last = max(last, c.end)
	}
	return last.Seconds()
}
