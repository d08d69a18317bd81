package respite_test

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/respite/respite"
)

var thrice = respite.Combine(quick, respite.WithMaxAttempts(3))

func TestErrorsAreSortedByType(t *testing.T) {
	for _, c := range []struct {
		err       error
		get, post int
	}{
		{&net.OpError{Op: "dial", Err: os.ErrDeadlineExceeded}, 3, 3},
		{&net.OpError{Op: "proxyconnect", Err: io.EOF}, 3, 3},
		{&net.OpError{Op: "dial", Err: &net.DNSError{IsTemporary: true}}, 3, 3},
		{&net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}, 1, 1},
		{&net.OpError{Op: "dial", Err: &net.AddrError{Err: "invalid port"}}, 1, 1},
		{&net.OpError{Op: "read", Err: syscall.ECONNRESET}, 3, 1},
		{fmt.Errorf("sdk: %w", fmt.Errorf("read: %w", io.EOF)), 3, 1},
		{errors.Join(errors.New("other"), io.ErrUnexpectedEOF), 3, 1},
		{os.ErrDeadlineExceeded, 3, 1},
		{errors.New("of no known type"), 3, 1},
		{context.Canceled, 1, 1},
	} {
		for method, attempts := range map[string]int{"GET": c.get, "POST": c.post} {
			rt := respite.MustNew(roundTripper(func(*http.Request) (*http.Response, error) { return nil, c.err }), thrice)
			got := send(rt, request(t, t.Context(), method, api, nil))
			assert.ErrorIs(t, got.err, c.err)
			assert.Equal(t, attempts, got.failure(t).Attempts, "%s %v", method, c.err)
		}
	}
}

// listen runs handle on each raw connection, and returns the address.
func listen(t *testing.T, handle func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			context.AfterFunc(t.Context(), func() { conn.Close() })
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func TestRealFailuresBeforeSending(t *testing.T) {
	untrusted := httptest.NewUnstartedServer(nil)
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	plain := serve(t, http1, nil)
	gone := httptest.NewServer(nil)
	gone.Close()
	reset := listen(t, func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1))
		_ = conn.(*net.TCPConn).SetLinger(0)
	})
	mute := listen(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })

	for name, c := range map[string]struct {
		url, header string
		attempts    int
	}{
		"refused":           {gone.URL, "", 3},
		"handshake reset":   {"https://" + reset, "", 3},
		"handshake timeout": {"https://" + mute, "", 3},
		"bad certificate":   {untrusted.URL, "", 1},
		"not TLS":           {"https://" + plain.Listener.Addr().String(), "", 1},
		"bad scheme":        {"ftp://" + mute, "", 1},
		"bad header":        {plain.URL, "line\nbreak", 1},
	} {
		for _, method := range []string{"GET", "POST"} {
			base := &http.Transport{}
			if name == "handshake timeout" {
				base.TLSHandshakeTimeout = 20 * ms
			}
			got := send(respite.MustNew(base, thrice), request(t, t.Context(), method, c.url, stream(""), "X-Note", c.header))
			assert.Equal(t, c.attempts, got.failure(t).Attempts, "%s %s: %v", method, name, got.err)
		}
	}
}

// A caller's own trace, or a context kept from an earlier attempt, changes no verdict.
func TestTracesDoNotMix(t *testing.T) {
	var kept context.Context
	rt := respite.MustNew(roundTripper(func(req *http.Request) (*http.Response, error) {
		if kept == nil {
			kept = req.Context()
			return &http.Response{StatusCode: http.StatusOK}, nil
		}
		httptrace.ContextClientTrace(kept).GotConn(httptrace.GotConnInfo{})
		httptrace.ContextClientTrace(req.Context()).GetConn("")
		return nil, io.EOF
	}), thrice)
	send(rt, request(t, t.Context(), "POST", api, nil))

	told := 0
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GetConn: func(string) { told++ }})
	assert.Equal(t, 3, send(rt, request(t, ctx, "POST", api, nil)).failure(t).Attempts)
	assert.Equal(t, 3, told)
}

func TestConnectionClosedUnderARequest(t *testing.T) {
	for name, handle := range map[string]func(net.Conn){
		"at once": func(net.Conn) {},
		"kept alive": func(conn net.Conn) {
			reader := bufio.NewReader(conn)
			_, _ = http.ReadRequest(reader)
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
		},
	} {
		var connections atomic.Int32
		addr := listen(t, func(conn net.Conn) {
			if connections.Add(1)%2 == 1 {
				handle(conn)
			} else if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
				_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
			}
		})
		base := &http.Transport{}
		rt := respite.MustNew(base, quick, respite.Without(respite.Circuit))
		for i := range 200 {
			got := send(rt, request(t, t.Context(), []string{"GET", "DELETE"}[i%2], "http://"+addr, nil))
			require.Equal(t, 200, got.status, "%s: %v", name, got.err)
		}
		base.CloseIdleConnections()
	}
}

// speakHTTP2 answers each request on conn with the frames that answer writes.
func speakHTTP2(conn net.Conn, answer func(stream uint32, write func(kind, flags byte, stream uint32, payload ...byte)) (more bool)) {
	write := func(kind, flags byte, stream uint32, payload ...byte) {
		_, _ = conn.Write(append(binary.BigEndian.AppendUint32([]byte{0, 0, byte(len(payload)), kind, flags}, stream), payload...))
	}
	_, _ = io.CopyN(io.Discard, conn, int64(len("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")))
	write(frameSettings, 0, 0)
	for head := make([]byte, 9); ; {
		if _, err := io.ReadFull(conn, head); err != nil {
			return
		}
		_, _ = io.CopyN(io.Discard, conn, int64(binary.BigEndian.Uint32(head)>>8))
		if ended := head[3] <= frameHeaders && head[4]&1 != 0; ended && !answer(binary.BigEndian.Uint32(head[5:]), write) {
			return
		}
	}
}

const frameHeaders, frameReset, frameSettings, frameGoAway = 1, 3, 4, 7

func TestHTTP2Refusals(t *testing.T) {
	for name, c := range map[string]struct {
		kind      byte
		payload   []byte
		post, get int
	}{
		"refused stream":   {frameReset, []byte{0, 0, 0, 7}, 200, 200},
		"GOAWAY before it": {frameGoAway, []byte{0, 0, 0, 0, 0, 0, 0, 0}, 200, 200},
		"GOAWAY after it":  {frameGoAway, []byte{0, 0, 0, 1, 0, 0, 0, 0}, 0, 200},
		"reset after it":   {frameReset, []byte{0, 0, 0, 2}, 0, 200},
	} {
		for method, status := range map[string]int{"GET": c.get, "POST": c.post} {
			for _, wrapped := range []bool{false, true} {
				var requests atomic.Int32
				addr := listen(t, func(conn net.Conn) {
					speakHTTP2(conn, func(id uint32, write func(byte, byte, uint32, ...byte)) bool {
						switch {
						case requests.Add(1) > 1:
							write(frameHeaders, 5, id, 0x88) // 200, and the end
						case c.kind == frameGoAway:
							write(c.kind, 0, 0, c.payload...)
							return c.payload[3] == 0
						default:
							write(c.kind, 0, id, c.payload...)
						}
						return true
					})
				})
				direct := &http.Transport{Protocols: new(http.Protocols)}
				direct.Protocols.SetUnencryptedHTTP2(true)
				var base http.RoundTripper = direct
				if wrapped {
					base = roundTripper(direct.RoundTrip)
				}
				req := request(t, within(t, 20*time.Second), method, "http://"+addr, nil)
				if method == "POST" {
					req.Body, req.ContentLength = stream("payload"), 7
				}
				got := send(respite.MustNew(base, quick), req)
				assert.Equal(t, status, got.status, "%s, %s, wrapped %t: %v", name, method, wrapped, got.err)
				direct.CloseIdleConnections()
			}
		}
	}
}
