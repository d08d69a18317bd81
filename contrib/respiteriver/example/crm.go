package main

import (
	"bytes"
	"net/http"
	"time"

	"github.com/respite/respite/respitetest"
)

// newCRM takes 12 requests a second, wants real addresses, and goes down for
// two seconds after its fifth request.
func newCRM() *respitetest.Upstream {
	store := respitetest.Script(func(req respitetest.Request) respitetest.Reply {
		if !bytes.Contains(req.Body, []byte("@")) {
			return respitetest.Reply{Status: http.StatusUnprocessableEntity}
		}
		return respitetest.Reply{Status: http.StatusOK}
	}).Quota(12, time.Second)

	var requests int
	var backAt time.Duration
	return respitetest.New(func(req respitetest.Request) respitetest.Reply {
		if requests++; requests == 6 {
			backAt = req.At + 2*time.Second
		}
		if req.At < backAt {
			return respitetest.Reply{Status: http.StatusServiceUnavailable}
		}
		return store(req)
	})
}
