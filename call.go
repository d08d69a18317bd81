package respite

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/respite/respite/internal/httperr"
)

// A call is one RoundTrip. It lives on the stack, to keep a success cheap:
// do not let a goroutine or an interface hold it.
type call struct {
	transport *Transport
	config    *config // the transport's, or a copy with this call's overrides
	release   *Release
	original  *http.Request
	req       *http.Request // with the idempotency key, if one was added
	body      requestBody
	target    target
	start     time.Time // set only if an option needs it

	attempts   int           // made
	skipped    int           // because the circuit was open
	ramped     int           // attempts that a recovery ramp let through
	waited     time.Duration // in queues
	ticket     ticket        // of the attempt under way
	last       attempt
	history    history
	lastStatus int
	journalKey string    // the key that the job's Journal vouches for
	spareSeat  *upstream // whose one retry beyond the budget this call holds
}

// A stop is why a call goes no further.
type stop struct {
	reason Reason
	wait   time.Duration // until it is worth trying again; 0 if unknown
	cause  error         // the caller's cancellation or deadline
}

// settled stops a call whose last outcome is final.
var settled = &stop{}

func (c *call) prepare() error {
	var err error
	if s := scopeOf(c.req.Context()); s != nil {
		c.release = s.release
		c.config, err = c.config.overridden(s.options)
	}
	if c.req.URL == nil {
		err = errors.New("nil Request.URL")
	} else if err == nil {
		err = c.chooseKey()
	}
	if err != nil {
		if c.release != nil {
			c.release.note(Result{Fate: FatePermanent, Reason: reasonBadRequest})
		}
		return &Error{Reason: reasonBadRequest, Err: err}
	}
	if c.config.maxElapsed > 0 || c.config.patient() {
		c.start = time.Now()
	}
	if c.release == nil && c.config.allows(2) {
		c.body.record(c.req, c.config.bodyLimit, c.transport.base)
	}
	return nil
}

// try makes one attempt, which becomes the call's last.
func (c *call) try() {
	a := &c.last
	if c.ticket.ramped {
		c.ramped++
	}
	if c.ticket.probing != nil {
		c.transport.shared.announce(Notice{Kind: NoticeProbe, Origin: c.ticket.probing.origin})
		c.emit(Event{Kind: EventProbe, Attempt: c.attempts, Reason: ReasonCircuitOpen})
	}
	hedged := c.config.hedging != nil && c.mayHedge()
	if err := c.begin(a); err != nil {
		a.Err, a.verdict = err, faultVerdicts[httperr.Body]
		return
	}
	if hedged {
		c.race()
		return
	}
	began := c.config.watch()
	a.send(c.req.Context(), c.transport.base, c.config.attemptTimeout)
	c.weigh(began)
}

// weigh judges the last attempt, and shares what it shows.
func (c *call) weigh(began time.Time) {
	c.judge(&c.last, c.ticket.laned)
	c.noteAnswer()
	c.record()
	c.lastStatus = cmp.Or(c.last.status(), c.lastStatus)
	if c.config.observers != nil {
		c.report(&c.last, began)
	}
}

// finish gives the caller the last response, or else an error.
func (c *call) finish(end *stop) (*http.Response, error) {
	resp := c.last.Response
	if c.release != nil && !c.last.nested {
		c.release.note(c.conclude(end))
	}
	if end != settled && c.attempts > 0 {
		c.emit(Event{Kind: EventGiveUp, Attempt: c.attempts, Status: c.lastStatus, Err: c.last.Err, Reason: end.reason, Duration: end.wait})
	}
	if resp == nil || end.cause != nil {
		c.body.rewind(c.req) // net/http may have left a copy open
		return nil, c.newError(end)
	}
	if c.attempts > 1 {
		markAttempts(resp, c.req, c.attempts)
	}
	c.last.Response = nil
	return resp, nil
}

// close runs on every path out of RoundTrip, a panic included.
func (c *call) close() {
	c.last.dropResponse()
	c.transport.shared.abandon(&c.ticket)
	c.body.close(c.original)
	if c.spareSeat != nil {
		c.spareSeat.seatTaken.Store(false)
	}
}
