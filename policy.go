package respite

import (
	"cmp"
	"errors"
	"net/http"
	"time"
)

// A Policy revises the verdict on an attempt, successes included. It is given
// the verdict so far, and returns it unchanged if it has no opinion.
type Policy func(Outcome, Verdict) Verdict

// An Outcome is how one attempt ended: with a Response or an Err.
// A [Policy] must not read the response's body; [Outcome.Peek] shows it.
type Outcome struct {
	Request  *http.Request
	Response *http.Response
	Err      error

	fault fault
}

// A Verdict is what an [Outcome] means.
type Verdict struct {
	Retry  Retry
	Health Health
	// Wait is the server's hint: the least time before another attempt.
	Wait time.Duration
	// Reason goes into events, logs and metrics. Keep it to a few fixed words.
	Reason Reason
	// Quota paces later calls. Of a plentiful one, only Remaining may be filled in.
	Quota Quota
}

// Retry says which requests may be sent again after an [Outcome].
type Retry int

const (
	// RetryNever makes the outcome final.
	RetryNever Retry = iota
	// RetryIfIdempotent is for a request that the server may have carried out.
	RetryIfIdempotent
	// RetryAlways is for a request that the server surely did not carry out.
	RetryAlways
)

// Health is what an [Outcome] says about the upstream, for other calls to act on.
type Health int

const (
	// Alive means that the upstream answered, even if with a client error.
	Alive Health = iota
	// Throttling means that it is alive, and wants fewer calls of this kind.
	Throttling
	// Failing counts against the circuit and the retry budget.
	Failing
	// Untested means that the attempt says nothing of the upstream.
	Untested
)

// judgeResponse is the default policy for an answer. Paced says that the call's
// quota is being followed, so that all of it is wanted.
func (v *Verdict) judgeResponse(resp *http.Response, paced bool) {
	status := resp.StatusCode
	if status < http.StatusBadRequest {
		v.Quota.read(resp.Header, paced)
		return
	}
	stated := v.readHints(resp.Header)
	switch {
	case status == http.StatusTooManyRequests,
		status == http.StatusForbidden && (stated || v.Quota.spent()):
		v.Retry, v.Health, v.Reason = RetryAlways, Throttling, "throttled"
	case status == http.StatusServiceUnavailable && stated:
		v.Retry, v.Health, v.Reason = RetryAlways, Failing, "unavailable"
	case status == http.StatusTooEarly:
		v.Retry, v.Reason = RetryAlways, "too early"
	case status == http.StatusRequestTimeout:
		v.Retry, v.Reason = RetryIfIdempotent, "request timeout"
	case status == http.StatusInternalServerError,
		http.StatusBadGateway <= status && status <= http.StatusGatewayTimeout,
		520 <= status && status <= 524: // Cloudflare's
		// Proxies send these after the work was done, too.
		v.Retry, v.Health, v.Reason = RetryIfIdempotent, Failing, "server error"
	default:
		v.Wait = 0
	}
}

// faultVerdicts is the default policy for an error.
var faultVerdicts = [...]Verdict{
	faultPermanent: {Health: Untested, Reason: "permanent error"},
	faultBody:      {Health: Untested, Reason: "request body failed"},
	faultCanceled:  {Health: Untested, Reason: ReasonCanceled},
	faultDeadline:  {Health: Failing, Reason: ReasonDeadline},
	faultUnsent:    {Retry: RetryAlways, Health: Failing, Reason: "could not connect"},
	faultBroken:    {Retry: RetryIfIdempotent, Health: Failing, Reason: "connection lost"},
	faultTimeout:   {Retry: RetryIfIdempotent, Health: Failing, Reason: "timeout"},
}

// judge sets the verdict on an attempt that has ended.
func (s *settings) judge(a *attempt, paced bool) {
	if a.Err != nil {
		a.verdict = faultVerdicts[a.fault]
	} else {
		a.verdict.judgeResponse(a.Response, paced)
	}
	for _, revise := range s.policies {
		a.verdict = revise(a.Outcome, a.verdict)
		a.verdict.Wait = min(max(a.verdict.Wait, 0), longest)
	}
	if a.Err == nil && a.verdict.Retry == RetryNever {
		return
	}
	if a.verdict.Reason = cmp.Or(a.verdict.Reason, "policy"); retriedBelow(a.Outcome) {
		a.nested, a.verdict = true, Verdict{Health: Untested, Reason: "left to an inner transport"}
	}
}

// retriedBelow reports whether another Transport, wrapped by this one, has
// retried or refused the request already. Attempts must not multiply.
func retriedBelow(o Outcome) bool {
	if inner, ok := errors.AsType[*Error](o.Err); ok {
		return inner.Attempts != 1
	}
	return o.Response != nil && Attempts(o.Response) > 1
}
