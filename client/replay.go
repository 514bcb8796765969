package client

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"strings"
)

const (
	keyHeader = "Idempotency-Key"

	// untrustedKeyHeader is the same header to a server. net/http, though, repeats a request on a broken
	// connection by itself if the header map has the canonical name, and that would take the key on trust.
	untrustedKeyHeader = "idempotency-key"

	maxBufferedResponse = 64 << 10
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
	return network || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

func rewindable(req *http.Request) bool { return !hasBody(req) || req.GetBody != nil }

// rewind returns a rewindable request as it was before it was sent.
func rewind(req *http.Request) (*http.Request, error) {
	if !hasBody(req) {
		return req, nil
	}
	body, err := req.GetBody()
	if err != nil {
		return nil, err
	}
	next := *req
	next.Body = body
	return &next, nil
}

// freeConnection moves a short body into memory, so that its connection can serve other calls during a wait
// and the response can still be returned after it.
func freeConnection(resp *http.Response) {
	if resp == nil || resp.ContentLength <= 0 || resp.ContentLength > maxBufferedResponse {
		return
	}
	// A read error is left for the caller, who meets it again after the bytes that did arrive.
	head, _ := io.ReadAll(io.LimitReader(resp.Body, maxBufferedResponse))
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(head), resp.Body), resp.Body}
}

func closeBody(body io.Closer) {
	if body != nil {
		body.Close()
	}
}
