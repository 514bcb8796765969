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

// retryWait returns how long to wait after a failed attempt. It reports false if MaxAttempts or MaxWait
// rules out another attempt.
func (t *Transport) retryWait(attempt int, told advice) (wait time.Duration, ok bool) {
	if told.retryAfter > 0 {
		wait = told.retryAfter + jitter()
	}
	if !told.retryable {
		wait = max(wait, t.backoff(attempt))
	}
	return wait, attempt < cmp.Or(t.MaxAttempts, defaultMaxAttempts) && told.retryAfter <= t.maxWait()
}

// backoff returns a random wait for the given failed attempt. The wait is between half and all of a span that
// starts at 0.5 s and doubles with each attempt, up to 32 s. It is never longer than MaxWait.
func (t *Transport) backoff(attempt int) time.Duration {
	span := 500 * time.Millisecond << min(attempt-1, 6)
	return min(span/2+rand.N(span/2), max(t.maxWait(), 0))
}

// jitter returns a random extra wait, so that calls which were given the same wait do not all retry together.
func jitter() time.Duration { return rand.N(time.Second) }

// neverSent reports whether err is a temporary failure to connect, so that the server cannot have seen the call.
func neverSent(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial" && transient(nil, err)
}

// transient reports whether an attempt failed in a way that may be temporary. A bad URL or certificate is not.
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

// brokenConnection lists fragments of the errors with which net/http reports that a stream or a connection
// ended too soon. They are matched as text, because net/http exports no type or value for them.
var brokenConnection = []string{
	"stream error: stream ID",
	"GOAWAY",
	"http2: client connection lost",
	"http2: client conn could not be established",
	"http: server closed idle connection",
}
