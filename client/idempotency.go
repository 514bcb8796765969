package client

import (
	"crypto/rand"
	"maps"
	"net/http"
	"strings"
)

const (
	idempotencyHeader = "Idempotency-Key"

	// untrustedIdempotencyHeader is the spelling for a key that the server may ignore. A server sees the same
	// header. But net/http retries a request by itself after a broken connection if the header map has the
	// canonical spelling, and that retry could do the work twice.
	untrustedIdempotencyHeader = "idempotency-key"
)

// withIdempotencyKey returns req, or a copy with a random Idempotency-Key if req needs one. It also reports
// whether the server can receive the returned request twice without harm.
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
