// Package client calls rate-limited HTTP APIs politely. Its [Transport] waits when told to, retries what is
// safe to retry, and can pace itself so that it is not refused in the first place.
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
// After a 429 it pauses every call to the counter that refused until Retry-After has passed, plus a random
// 0 to 1 s for each call. Without Retry-After it takes the wait from the RateLimit headers of any IETF draft or
// from X-RateLimit-Reset, and failing that it backs off. It ignores the headers of a cached response. A counter
// is a bucket that the server names, for one host and account. If the server names none, each route is a counter.
//
// A call is repeated only if it has no body or has [http.Request.GetBody], and only when that cannot do the
// work twice: after a 429 or a failure to connect, always; after a 5xx or a broken connection, if its method is
// idempotent or the caller gave it an Idempotency-Key. Other calls get a random key: see TrustAddedKeys.
//
// Waits count against the request's context and [http.Client.Timeout]. The server may hold a call too, so
// allow at least 5 s.
//
// The zero value is ready to use. A Transport is safe for concurrent use, and only calls that share one share
// its pauses. Do not copy it or change its fields after the first call. It needs no Close, and its memory is bounded.
type Transport struct {
	// Base sends each attempt. The default is [http.DefaultTransport].
	Base http.RoundTripper

	// Pace spaces calls out to fit the limits that the server advertises. On a route that is new, or has been
	// idle for a minute, one call goes ahead to learn them and the rest wait up to 1 s for its answer.
	// By default calls go at once until one is refused.
	Pace bool

	// MaxAttempts is how often one call may be sent. The default is 5; 1 or less turns retries off.
	MaxAttempts int

	// MaxWait is the longest wait to accept from the server. A call that would have to wait longer gives up
	// at once: it is never sent early. The default is one minute; if it is negative, no wait is accepted.
	MaxWait time.Duration

	// TrustAddedKeys declares that the server honours Idempotency-Key, so that a key added by the Transport
	// makes a POST or PATCH safe to repeat after a 5xx or a broken connection. By default it does not: a
	// server that ignores the header would do the work twice.
	TrustAddedKeys bool

	// Account names whose limits a request draws from. Only a hash of the name is kept. The default is the
	// request's Authorization, X-Api-Key and Api-Key headers.
	Account func(*http.Request) string

	// Route gives one name to the requests of an account that draw from the same counters. It may read a copy
	// of the body from GetBody. The default is the method, the path without its ids (segments with a digit,
	// other than a version such as v1), and the included_segments and tag of a JSON body.
	Route func(*http.Request) string

	tracker tracker
}

// WaitError reports that a call was not sent, because the wait for its counter is longer than
// [Transport.MaxWait] or would outlast its context.
type WaitError struct {
	// Wait is how long the call would have had to wait.
	Wait time.Duration
}

func (e *WaitError) Error() string {
	return fmt.Sprintf("client: call not sent: the rate limit needs a wait of %v, more than MaxWait or the deadline allows",
		e.Wait.Round(time.Millisecond))
}

// RoundTrip sends req, as often as is needed and safe. When it gives up it returns the outcome of the last
// attempt, with the body unread, or a [*WaitError] if there was none. If the context ends during a wait, it
// returns the context's error.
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

// CloseIdleConnections passes [http.Client.CloseIdleConnections] on to Base.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.Base}).CloseIdleConnections()
}

// waitToSend waits until a call may be sent to its route.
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
				defer h.queue.leave() // runs once: the call at the front is given no queue
			}
		default:
			sleep(ctx, h.wait+h.extra, nil)
		}
	}
	return permit{}, ctx.Err()
}

// waitToResend waits until req may be sent again, and rewinds it. It reports false if either cannot be done.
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

// hasTime reports whether ctx will still be live after d, as far as can be known.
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
