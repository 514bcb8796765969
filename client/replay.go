package client

import (
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
)

const (
	keyHeader = "Idempotency-Key"

	// untrustedKeyHeader is the same header to a server. net/http, though, repeats a request on a broken
	// connection by itself if the header map has the canonical name, and that would take the key on trust.
	untrustedKeyHeader = "idempotency-key"
)

// withKey returns req, or a copy with an Idempotency-Key if it needs one, and whether the server can receive
// the result twice without harm.
func withKey(req *http.Request, trustAdded bool) (_ *http.Request, idempotent bool) {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return req, true
	}
	for name, values := range req.Header {
		if strings.EqualFold(name, keyHeader) {
			return req, len(values) > 0 && strings.TrimSpace(values[0]) != ""
		}
	}
	name := untrustedKeyHeader
	if trustAdded {
		name = keyHeader
	}
	keyed := *req
	keyed.Header = make(http.Header, len(req.Header)+1)
	maps.Copy(keyed.Header, req.Header)
	keyed.Header[name] = []string{rand.Text()}
	return &keyed, trustAdded
}

// neverSent reports whether err is a failure to connect that another attempt may not meet.
func neverSent(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial" && transient(nil, err)
}

// transient reports whether an attempt failed in a way that may pass, unlike a bad URL or certificate.
func transient(resp *http.Response, err error) bool {
	if err == nil {
		code := resp.StatusCode
		return code/100 == 5 && code != http.StatusNotImplemented && code != http.StatusHTTPVersionNotSupported
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return !dns.IsNotFound
	}
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		slices.ContainsFunc(brokenConnection, func(text string) bool { return strings.Contains(err.Error(), text) })
}

// brokenConnection has part of the text of each error with which net/http reports a stream or a connection
// that ended too soon. It exports no type or value for them.
var brokenConnection = []string{
	"stream error: stream ID",
	"GOAWAY",
	"http2: client connection lost",
	"http2: client conn could not be established",
	"http: server closed idle connection",
}
