package respiteriver_test

import (
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/respite/respite"
	"github.com/respite/respite/respitetest"
)

// A fault is what befalls one request to a bank.
type fault int

const (
	fine       fault = iota
	answerLost       // after the work
	badGateway       // after the work
	down             // a bare 503, before the work
	busy             // a 429
	declined         // a 402, which the bank repeats to the same key
	staleToken       // a 401
)

// A bank is an upstream that honours Idempotency-Key, and keeps a ledger.
type bank struct {
	*respitetest.Upstream
	client *http.Client
	hides  bool // its SDK reports no failure

	mu      sync.Mutex
	next    func() fault
	answers map[string]int // the status, by key
	charged []string       // the bodies of the POSTs that it carried out
}

// newBank meets the faults in order, and then none. Its transport never turns a call away.
func newBank(faults ...fault) *bank {
	b := &bank{answers: map[string]int{}, next: func() (f fault) {
		if len(faults) > 0 {
			f, faults = faults[0], faults[1:]
		}
		return f
	}}
	b.Upstream = respitetest.New(b.serve)
	b.client = &http.Client{Transport: respite.MustNew(b, respite.Without(respite.Circuit|respite.Holds|respite.LearnedRate))}
	return b
}

func (b *bank) serve(req respitetest.Request) respitetest.Reply {
	b.mu.Lock()
	defer b.mu.Unlock()
	f := b.next()
	if status, refused := map[fault]int{down: 503, busy: 429, staleToken: 401}[f]; refused {
		return respitetest.Reply{Status: status}
	}
	key := req.Header.Get("Idempotency-Key")
	status, replayed := b.answers[key]
	switch {
	case replayed:
	case f == declined:
		status = http.StatusPaymentRequired
	case req.Method == post:
		b.charged = append(b.charged, string(req.Body))
	}
	if key != "" {
		b.answers[key] = status
	}
	if f == badGateway {
		status = http.StatusBadGateway
	}
	return respitetest.Reply{Status: status, Drop: f == answerLost}
}

// keys lists the key of each POST that arrived.
func (b *bank) keys() (keys []string) {
	for _, req := range b.Received() {
		if req.Method == post {
			keys = append(keys, req.Header.Get("Idempotency-Key"))
		}
	}
	return keys
}

// A keying is a way to give a request its key.
type keying func(*http.Request) *http.Request

func unkeyed(req *http.Request) *http.Request { return req }

// drawn is what an SDK does.
func drawn(req *http.Request) *http.Request { return chosen(rand.Text())(req) }

func added(req *http.Request) *http.Request {
	return req.WithContext(respite.Override(req.Context(), respite.WithIdempotencyKey()))
}

func chosen(key string) keying {
	return func(req *http.Request) *http.Request {
		req.Header.Set("Idempotency-Key", key)
		return req
	}
}

func (b *bank) charge(body string, key keying) work { return b.call(post, body, key) }

func (b *bank) read() work { return b.call(get, "", unkeyed) }

func (b *bank) call(method, body string, key keying) work {
	return func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, method, "http://pay.test/charges", strings.NewReader(body))
		if err != nil {
			return err
		}
		resp, err := b.client.Do(key(req))
		if err == nil {
			defer resp.Body.Close()
			_, err = io.ReadAll(resp.Body)
		}
		if !b.hides && (err != nil || resp.StatusCode != http.StatusOK) {
			return errFlat
		}
		return nil
	}
}

// inTurn stops at the first error.
func inTurn(works ...work) work {
	return func(ctx context.Context) error {
		for _, w := range works {
			if err := w(ctx); err != nil {
				return err
			}
		}
		return nil
	}
}

func returning(err error) work { return func(context.Context) error { return err } }
