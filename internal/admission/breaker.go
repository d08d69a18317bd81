package admission

import (
	"errors"

	"github.com/sony/gobreaker/v2"

	"github.com/respite/respite/internal/scope"
)

// A breaker decides when the circuit of a whole origin opens: by default on a run
// of failures to connect, or else by the user's ReadyToTrip. It is made at the
// first such failure, and from then on each attempt passes through it. The
// origin's stop times the probes, because gobreaker's open period is fixed and a
// probe that hangs would wedge it.
type breaker struct {
	*gobreaker.TwoStepCircuitBreaker[struct{}]
}

var errFailed, errUntested = errors.New("failed"), errors.New("untested")

func newBreaker(c *Config) breaker {
	s := gobreaker.Settings{
		ReadyToTrip: c.ReadyToTrip, Interval: c.CountInterval,
		IsExcluded: func(err error) bool { return errors.Is(err, errUntested) },
	}
	if s.ReadyToTrip == nil {
		s.ReadyToTrip = func(n gobreaker.Counts) bool { return n.ConsecutiveFailures >= scope.StopRun }
	}
	return breaker{gobreaker.NewTwoStepCircuitBreaker[struct{}](s)}
}

// allow returns the function that takes an attempt's result, or nil.
func (b breaker) allow() func(error) {
	if b.TwoStepCircuitBreaker == nil {
		return nil
	}
	done, _ := b.Allow() // it is dropped when it opens, so it never refuses
	return done
}

// tellBreaker reports whether the attempt has opened the circuit.
func (o *origin) tellBreaker(p *Permit, kind Kind) (tripped bool) {
	custom := o.config.ReadyToTrip != nil
	failed := kind == Unreachable || custom && kind.fails()
	if failed && o.breaker == (breaker{}) {
		o.breaker = newBreaker(o.config)
	}
	done := p.done
	p.done = nil
	if done == nil { // it left before there was a breaker
		done = o.breaker.allow()
	}
	switch {
	case done == nil:
		return false
	case failed:
		done(errFailed)
	default:
		done(nil)
	}
	tripped = failed && o.breaker.State() == gobreaker.StateOpen
	if tripped || !failed && !custom {
		o.breaker = breaker{}
	}
	return tripped
}
