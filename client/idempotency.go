package client

import (
	"crypto/rand"
	"maps"
	"net/http"
	"strings"
)

const (
	idempotencyHeader = "Idempotency-Key"

	// untrustedIdempotencyHeader is the same header to a server. net/http, though, repeats a request on a broken
	// connection by itself if the header map has the canonical name, and that would take the key on trust.
	untrustedIdempotencyHeader = "idempotency-key"
)

// withIdempotencyKey returns req, or a copy with an Idempotency-Key if it needs one, and whether the server can receive
// the result twice without harm.
func withIdempotencyKey(req *http.Request, trustAdded bool) (_ *http.Request, idempotent bool) {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return req, true
	}
	for name, values := range req.Header {
		if strings.EqualFold(name, idempotencyHeader) {
			return req, len(values) > 0 && strings.TrimSpace(values[0]) != ""
		}
	}
	name := untrustedIdempotencyHeader
	if trustAdded {
		name = idempotencyHeader
	}
	keyed := *req
	keyed.Header = make(http.Header, len(req.Header)+1)
	maps.Copy(keyed.Header, req.Header)
	keyed.Header[name] = []string{rand.Text()}
	return &keyed, trustAdded
}
