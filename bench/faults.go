package bench

import (
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"syscall"
	"time"
)

// fail answers with a bare status.
func fail(status int) handler { return func(e *exchange) { e.status = status } }

// down answers with a bare 503.
var down = fail(http.StatusServiceUnavailable)

// refuseConnection fails an exchange as a dial to a closed port does.
func refuseConnection(e *exchange) {
	e.status = 0
	e.err = &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
}

// hang gives no answer for longer than any caller waits.
func hang(e *exchange) {
	e.status = 0
	e.err = io.ErrUnexpectedEOF
	e.takes = jobDeadline
}

// when applies h only to the exchanges that match.
func (h handler) when(matches func(*exchange) bool) handler {
	return func(e *exchange) {
		if matches(e) {
			h(e)
		}
	}
}

func (h handler) during(p period) handler {
	return h.when(func(e *exchange) bool { return p.contains(e.at) })
}

func (h handler) since(t time.Duration) handler {
	return h.when(func(e *exchange) bool { return e.at >= t })
}

func (h handler) onRoute(route string) handler {
	return h.when(func(e *exchange) bool { return onRoute(e.req, route) })
}

func (h handler) onPath(path string) handler {
	return h.when(func(e *exchange) bool { return e.req.URL.Path == path })
}

// forTenants spares the main token.
func (h handler) forTenants() handler {
	return h.when(func(e *exchange) bool { return !fromMainToken(e.req) })
}

// atRandom applies h to a share of the exchanges.
func (h handler) atRandom(u *upstream, share float64) handler {
	return h.when(func(*exchange) bool { return u.chance(share) })
}

// hinted adds a Retry-After to the refusals of h.
func (h handler) hinted(wait time.Duration) handler {
	return func(e *exchange) {
		h(e)
		if e.status != http.StatusOK {
			e.hint(wait)
		}
	}
}

// slowBy makes answers take factor times as long.
func slowBy(factor float64) handler {
	return func(e *exchange) { e.takes = times(e.takes, factor) }
}

func (e *exchange) hint(wait time.Duration) { e.header.Set("Retry-After", ceilSeconds(wait)) }

func ceilSeconds(d time.Duration) string {
	return strconv.Itoa(int((d + time.Second - 1) / time.Second))
}
