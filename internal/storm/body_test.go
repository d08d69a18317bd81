package storm

import (
	"bytes"
	"io"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing/iotest"
	"time"
)

// attachBody gives req the call's body, in the call's shape.
func (l *ledger) attachBody(req *http.Request, c call) {
	if c.shape == noBody {
		return
	}
	req.Body = l.openBody(c)
	if c.shape == inMemory || c.shape == reopenable {
		req.GetBody = func() (io.ReadCloser, error) {
			if calledByHTTP2() {
				return io.NopCloser(bytes.NewReader(c.request)), nil
			}
			return l.openBody(c), nil
		}
	}
	if c.shape != chunked && c.shape != broken {
		req.ContentLength = int64(len(c.request))
	}
}

// calledByHTTP2 spots net/http resending after a GOAWAY. If it then finds no
// connection it drops its copy unclosed, with or without respite.
func calledByHTTP2() bool {
	var caller [1]uintptr
	runtime.Callers(3, caller[:]) // whoever called GetBody
	frame, _ := runtime.CallersFrames(caller[:]).Next()
	return strings.HasPrefix(frame.Function, "net/http") && strings.Contains(frame.Function, "http2")
}

func (l *ledger) openBody(c call) io.ReadCloser {
	l.update(c, func(e *entry) { e.openBodies++ })
	b := &body{closing: func() { l.update(c, func(e *entry) { e.openBodies-- }) }}
	if c.shape == inMemory {
		b.source = bytes.NewReader(c.request)
		return memoryBody{b}
	}
	// A stream comes in two parts, so that faults can fall between them.
	half := len(c.request) / 2
	var rest io.Reader = bytes.NewReader(c.request[half:])
	if c.shape == broken {
		rest = iotest.ErrReader(io.ErrUnexpectedEOF) // just like the network's
	}
	b.source = io.MultiReader(bytes.NewReader(c.request[:half]), pause(c.id%4/3)*pause(2*time.Millisecond), rest)
	return b
}

// A body is counted in the ledger while it is open, and like a file cannot be read after.
type body struct {
	source  io.Reader
	closed  atomic.Bool
	closing func()
}

func (b *body) Read(p []byte) (int, error) {
	if b.closed.Load() {
		return 0, io.ErrClosedPipe
	}
	return b.source.Read(p)
}

func (b *body) Close() error {
	if !b.closed.Swap(true) {
		b.closing()
	}
	return nil
}

// A memoryBody has WriteTo, like the bodies that http.NewRequest makes.
type memoryBody struct{ *body }

func (b memoryBody) WriteTo(w io.Writer) (int64, error) { return io.Copy(w, b.body) }

// A pause is an empty reader that takes its time.
type pause time.Duration

func (p pause) Read([]byte) (int, error) {
	time.Sleep(time.Duration(p))
	return 0, io.EOF
}
