package respite

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/respite/respite/internal/replay"
)

const (
	maxHead   = 64 << 10 // of a response body, for a policy or to free a connection
	peekTime  = time.Second
	drainTime = 100 * time.Millisecond
)

// Peek returns the head of the response's body: up to 64 KiB, or what arrives
// within a second. The caller still reads all of it. It is nil with no response.
func (o Outcome) Peek() []byte {
	if o.Response == nil || o.Response.StatusCode == http.StatusSwitchingProtocols {
		return nil
	}
	head, _ := readHead(o.Response, peekTime)
	return head
}

// readHead leaves resp.Body at its start. Whole says that head is all of it.
func readHead(resp *http.Response, within time.Duration) (head []byte, whole bool) {
	if resp.Body == http.NoBody {
		return nil, true
	}
	recorder := replay.New(resp.Body, 0, maxHead)
	ahead, _ := recorder.Open()    // cannot fail before the first read
	resp.Body, _ = recorder.Open() // likewise
	defer recorder.Release()
	defer ahead.Close()
	defer time.AfterFunc(within, func() { _ = ahead.Close() }).Stop()

	head, err := io.ReadAll(io.LimitReader(ahead, maxHead))
	return head, err == nil && len(head) < maxHead
}

// shelve drains and closes a response, to free its connection for the retry.
// If the whole body came, it stays readable in case the retry never happens.
func shelve(resp *http.Response) (kept bool) {
	head, whole := readHead(resp, drainTime)
	_ = resp.Body.Close()
	resp.Body = io.NopCloser(bytes.NewReader(head))
	return whole
}

// afterBody calls done once, when resp's body ends or is closed.
func afterBody(resp *http.Response, done func()) {
	if resp.Body == http.NoBody {
		done()
		return
	}
	body := &endingBody{ReadCloser: resp.Body, done: done}
	if w, ok := resp.Body.(io.Writer); ok && resp.StatusCode == http.StatusSwitchingProtocols {
		body.duplex = true
		resp.Body = upgradedBody{body, w}
	} else {
		resp.Body = body
	}
}

type endingBody struct {
	io.ReadCloser
	duplex bool // writing may go on after reading ends
	once   sync.Once
	done   func()
}

func (b *endingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !b.duplex {
		b.once.Do(b.done)
	}
	return n, err
}

func (b *endingBody) Close() error {
	defer b.once.Do(b.done)
	return b.ReadCloser.Close()
}

// An upgradedBody is the connection after a 101, which callers write to.
type upgradedBody struct {
	io.ReadCloser
	io.Writer
}

// CloseWrite lets httputil.ReverseProxy pass on a half-close.
func (b upgradedBody) CloseWrite() error {
	if conn, ok := b.Writer.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return http.ErrNotSupported
}

type attemptsKey struct{}

// An attemptsMark rides on Response.Request, which survives other wrappers.
type attemptsMark struct {
	req      *http.Request // a later request may inherit the context
	attempts int
}

func markAttempts(resp *http.Response, req *http.Request, attempts int) {
	if resp.Request != nil {
		req = resp.Request
	}
	mark := &attemptsMark{attempts: attempts}
	mark.req = req.WithContext(context.WithValue(req.Context(), attemptsKey{}, mark))
	resp.Request = mark.req
}

// Attempts returns how many attempts it took to get resp. More than one means,
// for instance, that a DELETE's 404 may be the work of its own earlier attempt.
func Attempts(resp *http.Response) int {
	if resp.Request != nil {
		if mark, ok := resp.Request.Context().Value(attemptsKey{}).(*attemptsMark); ok && mark.req == resp.Request {
			return mark.attempts
		}
	}
	return 1
}
