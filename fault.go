package respite

import (
	"crypto/tls"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"syscall"
)

// A fault is the kind of an attempt's error.
type fault uint8

const (
	faultPermanent fault = iota // trying again cannot help
	faultBody                   // the caller's body failed
	faultCanceled               // by the caller
	faultDeadline               // the caller's, with the upstream silent
	faultUnsent                 // the server provably did nothing
	faultBroken                 // the connection, perhaps after the server acted
	faultTimeout                // likewise
)

// streamError has the shape of HTTP/2's stream errors, which convert to it in errors.As.
type streamError struct {
	StreamID uint32
	Code     uint32
	Cause    error
}

func (streamError) Error() string { return "stream error" }

const refusedStream = 0x7 // RFC 9113, section 7

// classify sorts a base transport's error by its type and the attempt's reach.
// Typed is false if the type says nothing.
func classify(err error, got reach) (f fault, typed bool) {
	op, isOp := errors.AsType[*net.OpError](err)
	dns, isDNS := errors.AsType[*net.DNSError](err)
	var stream streamError
	isStream := errors.As(err, &stream)

	switch {
	case isDNS && dns.IsNotFound, is[*net.AddrError](err), is[*fs.PathError](err),
		is[*tls.CertificateVerificationError](err), is[tls.RecordHeaderError](err),
		isOp && op.Op == "remote error" && got != reachConnected: // a TLS alert
		return faultPermanent, true
	case got == reachConnected && is[*url.Error](err):
		// The base is a client of its own, and may have failed on a later request.
		return faultBroken, true
	case isDNS, isOp && (op.Op == "dial" || op.Op == "proxyconnect"),
		errors.Is(err, syscall.ECONNREFUSED), isStream && stream.Code == refusedStream:
		return faultUnsent, true
	case isTimeout(err):
		f = faultTimeout
	case isOp, isStream, isGoAway(err), errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF),
		errors.Is(err, net.ErrClosed), is[syscall.Errno](err):
		f = faultBroken
	default:
		return faultPermanent, false
	}
	if got == reachConnecting {
		return faultUnsent, true
	}
	return f, true
}

// is reports whether err's tree holds an E.
func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func isTimeout(err error) bool {
	return inChain(err, func(err error) bool {
		t, ok := err.(interface{ Timeout() bool })
		return ok && t.Timeout()
	})
}

// isGoAway goes by the name of the type, which net/http does not export.
func isGoAway(err error) bool {
	return inChain(err, func(err error) bool { return strings.HasSuffix(reflect.TypeOf(err).Name(), "GoAwayError") })
}

func inChain(err error, match func(error) bool) bool {
	for err != nil && !match(err) {
		err = errors.Unwrap(err)
	}
	return err != nil
}

var errWellFormed = errors.New("well formed")

// dryRun stops every request that passes net/http's checks, before any connection.
var dryRun = &http.Transport{Proxy: func(*http.Request) (*url.URL, error) { return nil, errWellFormed }}

// wellFormed reports whether net/http would try to send req. Its errors for a
// bad header and for a connection lost at an odd moment are equally untyped.
func wellFormed(req *http.Request) bool {
	_, err := dryRun.RoundTrip(&http.Request{Method: req.Method, URL: req.URL, Header: req.Header, Trailer: req.Trailer})
	return errors.Is(err, errWellFormed)
}
