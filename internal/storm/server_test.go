package storm

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

type protocol string

const (
	http1    protocol = "HTTP/1.1"
	http1TLS protocol = "HTTP/1.1+TLS"
	http2TLS protocol = "HTTP/2+TLS"
)

var protocols = []protocol{http1, http1TLS, http2TLS}

// maxStreams is under the clients' concurrency, so that HTTP/2 refuses some.
const maxStreams = 8

// A server is one origin. A stormy one plays every fault. respite sends no hedge
// to such an origin, so a fair one is only slow, and keeps its faults for hedges.
type server struct {
	ledger   *ledger
	protocol protocol
	stormy   bool
	tls      *tls.Config
	addr     string

	connDeck, withBody, withoutBody, hedgeDeck *deck

	mu   sync.Mutex // held through a restart
	http *http.Server
}

func startServer(t *testing.T, l *ledger, p protocol, stormy bool, config *tls.Config) *server {
	s := &server{ledger: l, protocol: p, stormy: stormy, tls: config.Clone(), hedgeDeck: newDeck(100, requestFaults)}
	if stormy {
		s.connDeck = newDeck(16, map[fault]int{resetAtAccept: 1, resetInHandshake: 1, alertInHandshake: 1, stallInHandshake: 1})
		s.withBody, s.withoutBody = newDeck(500, requestFaults), newDeck(500, requestFaults)
	} else {
		s.connDeck, s.withBody = newDeck(1, nil), newDeck(20, map[fault]int{slow: 1})
		s.withoutBody = s.withBody
	}
	s.tls.GetConfigForClient = s.handshake
	if p == http2TLS {
		s.tls.NextProtos = []string{"h2"}
	}

	socket, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	s.addr = socket.Addr().String()
	// An open connection keeps the port from other programs during a restart.
	near, err := net.Dial("tcp", s.addr)
	require.NoError(t, err)
	far, err := socket.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _, _, _ = s.http.Close(), near.Close(), far.Close() })
	s.serve(socket)
	return s
}

func (s *server) origin() string {
	if s.protocol == http1 {
		return "http://" + s.addr
	}
	return "https://" + s.addr
}

type connKey struct{}

func (s *server) serve(socket net.Listener) {
	socket = listener{socket, s}
	if s.protocol != http1 {
		socket = tls.NewListener(socket, s.tls)
	}
	var spoken http.Protocols
	spoken.SetHTTP1(true)
	if s.protocol == http2TLS {
		socket = recodingListener{socket, s.ledger}
		spoken.SetUnencryptedHTTP2(true) // which is what it looks like above the TLS
	}
	s.http = &http.Server{
		Protocols: &spoken,
		Handler:   s,
		HTTP2:     &http.HTTP2Config{MaxConcurrentStreams: maxStreams},
		ErrorLog:  log.New(io.Discard, "", 0),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			if recoding, ok := c.(recodingConn); ok {
				c = recoding.Conn
			}
			if secure, ok := c.(*tls.Conn); ok {
				c = secure.NetConn()
			}
			return context.WithValue(ctx, connKey{}, c)
		},
	}
	go func(h *http.Server) { _ = h.Serve(socket) }(s.http)
}

// restart drops every connection, and refuses new ones until down returns.
func (s *server) restart(down func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.http.Close()
	s.played(restarted)
	down()
	socket, err := net.Listen("tcp", s.addr)
	if err == nil {
		s.serve(socket)
	}
	return err
}

func (s *server) played(f fault) { s.ledger.note(s.nameOf(f)) }

func (s *server) nameOf(f fault) string { return "fault: " + string(f) + ", " + string(s.protocol) }

func (s *server) mustHappen() []string {
	if !s.stormy {
		return nil
	}
	names := []string{s.nameOf(restarted), s.nameOf(resetAtAccept)}
	if s.protocol != http1 {
		names = append(names, s.nameOf(resetInHandshake), s.nameOf(alertInHandshake), s.nameOf(stallInHandshake))
	}
	for f := range requestFaults {
		names = append(names, s.nameOf(f))
	}
	return names
}

// handshake runs once the client's hello has been read.
func (s *server) handshake(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	switch c := hello.Conn.(*conn); c.fault {
	case resetInHandshake:
		s.played(c.fault)
		c.reset()
	case alertInHandshake:
		s.played(c.fault)
		return nil, errors.New("no certificate just now")
	case stallInHandshake:
		s.played(c.fault)
		_, _ = io.Copy(io.Discard, c) // until the client hangs up
	}
	return nil, nil
}

type listener struct {
	net.Listener
	server *server
}

func (l listener) Accept() (net.Conn, error) {
	for {
		accepted, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		c := l.server.ledger.track(accepted)
		if c.fault = l.server.connDeck.deal(); c.fault != resetAtAccept {
			return c, nil
		}
		l.server.played(c.fault)
		c.reset()
	}
}

// A conn is counted in the ledger while it is open.
type conn struct {
	net.Conn
	fault  fault
	closed func()

	protocolErrors atomic.Int32 // how many stream resets are yet to be recoded
}

func (l *ledger) track(c net.Conn) *conn {
	l.openConns.Add(1)
	return &conn{Conn: c, closed: sync.OnceFunc(func() { l.openConns.Add(-1) })}
}

func (c *conn) Close() error {
	defer c.closed()
	return c.Conn.Close()
}

// reset sends a TCP RST.
func (c *conn) reset() {
	_ = c.Conn.(*net.TCPConn).SetLinger(0)
	_ = c.Close()
}

type recodingListener struct {
	net.Listener
	ledger *ledger
}

func (l recodingListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	return recodingConn{c, l.ledger}, err
}

// A recodingConn lies above TLS, and turns the INTERNAL_ERROR of an aborted
// handler into a PROTOCOL_ERROR, which a handler cannot send.
type recodingConn struct {
	net.Conn
	ledger *ledger
}

// resetFrame is the head of an RST_STREAM frame. A stream and a code follow, of 4 bytes each.
var resetFrame = []byte{0, 0, 4, 3, 0}

func (c recodingConn) Write(p []byte) (int, error) {
	const internalError, protocolErrorCode = 2, 1
	due := &c.Conn.(*tls.Conn).NetConn().(*conn).protocolErrors
	code := bytes.Index(p, resetFrame) + len(resetFrame) + 4
	if due.Load() > 0 && bytes.Contains(p, resetFrame) && bytes.HasPrefix(p[min(code, len(p)):], []byte{0, 0, 0, internalError}) {
		due.Add(-1)
		c.ledger.note(protocolErrorSent)
		p = bytes.Clone(p)
		p[code+3] = protocolErrorCode
	}
	return c.Conn.Write(p)
}

// newTLS uses P-256, which is several times quicker than httptest's RSA.
func newTLS(t *testing.T) (server, client *tls.Config) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(24 * time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	cert, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(cert)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}, SessionTicketsDisabled: true},
		&tls.Config{RootCAs: roots, CurvePreferences: []tls.CurveID{tls.CurveP256}}
}
