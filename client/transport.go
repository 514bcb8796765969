// Package client helps a program call a rate-limited HTTP API. Its [Transport] waits when the server
// says to, and retries the calls that are safe to retry. It can also pace calls, so that few are refused.
//
//	c := &http.Client{Transport: &client.Transport{}, Timeout: 2 * time.Minute}
//
// The server need not use package ratelimit. The Transport also reads the RateLimit headers of the IETF
// drafts, and the X-RateLimit headers.
package client

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"
)

const (
	defaultMaxAttempts = 5
	defaultMaxWait     = time.Minute
)

// Transport is an [http.RoundTripper] that obeys a server's rate limits.
//
// The zero value is ready to use, and is safe for concurrent use. Use one Transport for the whole program,
// because it can pause only the calls that go through it. Do not copy it or change its fields after the first
// call. It needs no Close, and its memory is bounded.
//
// # Pauses
//
// A counter is one count that the server keeps, such as one account's tokens in a bucket that the headers
// name. If the server names no bucket, the Transport assumes that each route has a counter of its own.
//
// After a 429, the Transport pauses every call that would use the counter that refused. The pause lasts until
// Retry-After has passed, and each call adds a random 0 to 1 s. Without Retry-After, the Transport takes the
// wait from the RateLimit or X-RateLimit-Reset headers. Without those, it backs off exponentially. It ignores
// the headers of a response that came from a cache.
//
// Waits count against the request's context and [http.Client.Timeout]. The server may also hold a call until
// it has tokens, so allow at least 5 s.
//
// # Retries
//
// The Transport retries a call only when the server cannot end up doing the work twice:
//
//   - After a 429 or a failure to connect, it retries a call with any method.
//   - After a 5xx or a broken connection, it retries a call whose method is idempotent, or that you gave an
//     Idempotency-Key header. See also TrustAddedKeys.
//
// A call that has a body is retried only if it has [http.Request.GetBody].
type Transport struct {
	// Base sends each attempt. The default is [http.DefaultTransport].
	Base http.RoundTripper

	// Pace makes the Transport space calls out to fit the limits that the server advertises. On a route that
	// is new, or has been idle for a minute, it sends one call first to learn those limits. The other calls
	// wait up to 1 s for that call's response. By default, calls are sent at once until one is refused.
	Pace bool

	// MaxAttempts is the most times that one call is sent, counting the first. The default is 5.
	// Set it to 1 to turn retries off. A negative number does the same.
	MaxAttempts int

	// MaxWait is the longest single wait that the Transport accepts from the server. A call that would have to
	// wait longer gives up at once, and is not sent early. The default is one minute. If MaxWait is negative,
	// no wait is accepted.
	MaxWait time.Duration

	// TrustAddedKeys declares that the server honours the Idempotency-Key header. The Transport adds a random
	// key to each POST or PATCH that has none. If TrustAddedKeys is set, it also retries such a call after a
	// 5xx or a broken connection. The default is false, because a server that ignores the header would do the
	// work twice.
	TrustAddedKeys bool

	// Account returns a name for the account whose limits a request counts against. The Transport keeps only
	// a hash of the name. By default, requests have the same account if their Authorization, X-Api-Key and
	// Api-Key headers are the same.
	Account func(*http.Request) string

	// Route returns a name for the kind of a request. Requests of one account should get the same name if the
	// server counts them in the same counters. Route may read a copy of the body from GetBody.
	//
	// By default, the route is made of the method, the path without its IDs, and the included_segments and tag
	// fields of a JSON body. An ID is a path segment that contains a digit and is not a version such as v1.
	Route func(*http.Request) string

	tracker tracker
}

// WaitError reports that a call was never sent, because it would have had to wait longer than
// [Transport.MaxWait] or past its context's deadline. An [http.Client] wraps the error, so look for it with
// [errors.As].
type WaitError struct {
	// Wait is how long the call would have had to wait.
	Wait time.Duration
}

// Error says that the call was not sent, and how long the wait would have been.
func (e *WaitError) Error() string {
	return fmt.Sprintf("client: call not sent: the rate limit needs a wait of %v, more than MaxWait or the deadline allows",
		e.Wait.Round(time.Millisecond))
}

// RoundTrip sends req, and retries it as [Transport] describes. It does not modify req.
//
// When it gives up, it returns the response or the error of the last attempt. The caller can still read the
// whole body of that response. If it gives up before the first attempt, it returns a [*WaitError]. If the
// context ends during a wait, it returns the context's error.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	to := t.identify(req)
	pass, err := t.waitToSend(ctx, to)
	if err != nil {
		closeBody(req.Body)
		return nil, err
	}
	req, idempotent := withIdempotencyKey(req, t.TrustAddedKeys)

	for attempt := 1; ; attempt++ {
		resp, err := t.base().RoundTrip(req)
		now := time.Now()
		told := t.readAdvice(resp, now)
		if told.retryable && told.retryAfter == 0 {
			told.retryAfter = t.backoff(attempt)
		}
		t.tracker.record(now, pass, told)

		safe := told.retryable || neverSent(err) || idempotent && transient(resp, err)
		if !safe || !rewindable(req) {
			return resp, err
		}
		wait, ok := t.retryWait(attempt, told)
		if !ok || !hasTime(ctx, wait) {
			return resp, err
		}

		freeConnection(ctx, resp)
		sleep(ctx, time.Until(now.Add(wait)), nil)
		if req, pass, ok = t.waitToResend(req, to); !ok && ctx.Err() == nil {
			return resp, err
		}
		if resp != nil {
			closeBody(resp.Body)
		}
		if !ok {
			return nil, ctx.Err()
		}
	}
}

// CloseIdleConnections closes the idle connections of Base, if Base has a method of this name.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.Base}).CloseIdleConnections()
}

// waitToSend waits until a call to the target may be sent. It returns a WaitError if the wait would be too
// long, or the error of ctx if that ends first.
func (t *Transport) waitToSend(ctx context.Context, to target) (permit, error) {
	atFront := false
	for ctx.Err() == nil {
		pass, h := t.tracker.enter(time.Now(), to, t.Pace, atFront)
		switch {
		case pass.route != nil:
			return pass, nil
		case h.probe != nil:
			sleep(ctx, h.wait, h.probe)
		case h.wait > t.maxWait() || !hasTime(ctx, h.wait+h.extra):
			return permit{}, &WaitError{Wait: h.wait + h.extra}
		case h.queue != nil:
			if atFront = h.queue.join(ctx); atFront {
				defer h.queue.leave() // deferred only once: the call at the front is not told to join again
			}
		default:
			sleep(ctx, h.wait+h.extra, nil)
		}
	}
	return permit{}, ctx.Err()
}

// waitToResend waits until req may be sent again, and returns it with a fresh body. It reports false if it
// cannot get the body, if the wait would be too long, or if the request's context ends.
func (t *Transport) waitToResend(req *http.Request, to target) (_ *http.Request, _ permit, ok bool) {
	req, err := rewind(req)
	if err != nil {
		return nil, permit{}, false
	}
	pass, err := t.waitToSend(req.Context(), to)
	if err != nil {
		closeBody(req.Body)
	}
	return req, pass, err == nil
}

func (t *Transport) base() http.RoundTripper {
	if t.Base == nil {
		return http.DefaultTransport
	}
	return t.Base
}

func (t *Transport) maxWait() time.Duration { return cmp.Or(t.MaxWait, defaultMaxWait) }

// hasTime reports whether ctx has no deadline within the next d.
func hasTime(ctx context.Context, d time.Duration) bool {
	deadline, ok := ctx.Deadline()
	return !ok || time.Until(deadline) > d
}

// sleep returns after d, or sooner if ctx ends or wake is closed.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
}
