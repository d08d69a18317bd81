package bench

import (
	"fmt"
	"net/http"
	"strings"
	"time"
)

// A second is what happened in one second of a run.
type second struct {
	ok, throttled, unavailable int // calls that reached the upstream, by status
	arrived, lost              int // callers
	waiting                    int // callers held by the client as the second ended
}

func (s second) reached() int { return s.ok + s.throttled + s.unavailable }

func (s *scene) timeline() []second {
	var line []second
	at := func(t time.Duration) *second {
		for len(line) <= int(t/time.Second) {
			line = append(line, second{})
		}
		return &line[t/time.Second]
	}
	// waiting holds each second's change until the last loop sums it.
	for _, c := range s.calls {
		at(c.start).arrived++
		at(c.start).waiting++
		at(c.end).waiting--
		if !c.ok {
			at(c.end).lost++
		}
	}
	for _, h := range s.upstream.hits {
		at(h.at).waiting--
		at(h.answered).waiting++
		switch h.status {
		case http.StatusOK:
			at(h.at).ok++
		case http.StatusTooManyRequests:
			at(h.at).throttled++
		default:
			at(h.at).unavailable++
		}
	}
	for i := 1; i < len(line); i++ {
		line[i].waiting += line[i-1].waiting
	}
	return line
}

// trace lists the run, a line to a second.
func (s *scene) trace() string {
	var b strings.Builder
	for i, sec := range s.timeline() {
		fmt.Fprintf(&b, "\nt=%-4d 200=%-4d 429=%-4d 503=%-4d arrived=%-4d lost=%-4d waiting=%d",
			i, sec.ok, sec.throttled, sec.unavailable, sec.arrived, sec.lost, sec.waiting)
	}
	return b.String()
}
