package respitetest

import (
	"math"
	"net/http"
	"strconv"
	"time"
)

// A Reply is how an [Upstream] answers one request. The zero value is an empty 200.
type Reply struct {
	Status int
	Header http.Header
	Body   string
	Delay  time.Duration // before answering; the client may give up first

	// Drop closes the connection after reading the request, without an answer.
	Drop bool
	// Unreachable is a refused connection. A real server has accepted it by then,
	// so there it acts as Drop.
	Unreachable bool
}

// Hang is a reply that never comes.
var Hang = Reply{Delay: 100 * 365 * 24 * time.Hour}

// RetryAfter is a reply with a Retry-After header, in fractional seconds if need be.
func RetryAfter(status int, wait time.Duration) Reply {
	return Reply{Status: status}.With("Retry-After", strconv.FormatFloat(wait.Seconds(), 'f', -1, 64))
}

// With returns r with one more header.
func (r Reply) With(name, value string) Reply {
	if r.Header = r.Header.Clone(); r.Header == nil {
		r.Header = http.Header{}
	}
	r.Header.Add(name, value)
	return r
}

// A Script chooses the reply to each request. An [Upstream] calls it for one
// request at a time, so it may keep state without locks. It must not call the Upstream.
type Script func(Request) Reply

// Sequence gives the replies in order. The last one repeats.
func Sequence(replies ...Reply) Script {
	next := 0
	return func(Request) Reply {
		if len(replies) == 0 {
			return Reply{}
		}
		next = min(next+1, len(replies))
		return replies[next-1]
	}
}

// Statuses is a [Sequence] of bare status codes.
func Statuses(codes ...int) Script {
	replies := make([]Reply, len(codes))
	for i, code := range codes {
		replies[i].Status = code
	}
	return Sequence(replies...)
}

// Outage gives the reply down from start until end, both counted from [New],
// and otherwise follows s.
func (s Script) Outage(start, end time.Duration, down Reply) Script {
	return func(r Request) Reply {
		if start <= r.At && r.At < end {
			return down
		}
		return s(r)
	}
}

// Quota follows s for limit requests in each fixed window, and answers the rest
// with 429 and Retry-After. Every reply has X-RateLimit headers.
func (s Script) Quota(limit int, window time.Duration) Script {
	var used int
	var ends time.Duration
	return func(r Request) Reply {
		if r.At >= ends {
			used, ends = 0, r.At.Truncate(window)+window
		}
		left := time.Duration(math.Ceil(float64(ends-r.At)/float64(time.Millisecond))) * time.Millisecond
		reply := RetryAfter(http.StatusTooManyRequests, left)
		if used < limit {
			used++
			reply = s(r)
		}
		return reply.With("X-RateLimit-Limit", strconv.Itoa(limit)).
			With("X-RateLimit-Remaining", strconv.Itoa(limit-used)).
			With("X-RateLimit-Reset", strconv.FormatFloat(left.Seconds(), 'f', -1, 64))
	}
}
