package client

import (
	"cmp"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"
)

// retryWait returns the wait after a failed attempt, or false if the Transport's settings allow no other.
func (t *Transport) retryWait(attempt int, told advice) (wait time.Duration, ok bool) {
	if told.retryAfter > 0 {
		wait = told.retryAfter + jitter()
	}
	if !told.retryable {
		wait = max(wait, t.backoff(attempt))
	}
	return wait, attempt < cmp.Or(t.MaxAttempts, defaultMaxAttempts) && told.retryAfter <= t.maxWait()
}

// backoff is the wait after a failed attempt: from half to all of a span that doubles from 0.5 s to 32 s.
func (t *Transport) backoff(attempt int) time.Duration {
	span := 500 * time.Millisecond << min(attempt-1, 6)
	return min(span/2+rand.N(span/2), max(t.maxWait(), 0))
}

// jitter keeps calls that were told the same time from coming back together.
func jitter() time.Duration { return rand.N(time.Second) }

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
