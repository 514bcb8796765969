package ratelimit

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/response"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// CountUnauthorized returns middleware that limits requests with bad credentials. Put it outside
// your authentication. When a request is answered 401 or 403, it takes the draws of rules. If those
// are refused, the client gets a 429 instead.
//
// Authentication runs even when the key is empty, so a stranger cannot lock out a client that has
// valid credentials. It follows that this does not stop guessing: for passwords, use [Limiter.CountAttempts].
//
// Only the HTTP status counts. gRPC's own UNAUTHENTICATED comes with a 200, and draws nothing.
func (l *Limiter) CountUnauthorized(rules ...Rule) func(http.Handler) http.Handler {
	rules = checkRules(rules)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var outer http.Header // a 429 keeps these, and none of the handler's
			if h := w.Header(); len(h) > 0 {
				outer = maps.Clone(h)
			}
			res, wrapped := response.Wrap(w, &l.reporter)
			defer res.Finish()
			res.OnStatus = func(status int) bool {
				if status != http.StatusUnauthorized && status != http.StatusForbidden {
					return true
				}
				// Hanging up must not make the request free.
				var d Decision
				_, err := l.decide(uncancelled(r.Context()), engine.Take, l.drawsOf(r, rules, nil), &d, 0)
				if !d.Allowed {
					maps.DeleteFunc(res.Header(), func(name string, _ []string) bool { return name != "Connection" })
					maps.Copy(w.Header(), outer)
				}
				l.answer(res, r, res.Report, &d, err)
				return d.Allowed
			}
			next.ServeHTTP(wrapped, r)
			res.Commit(http.StatusOK)
		})
	}
}

// CountAttempts returns middleware for a login, or for anything else that can be guessed at.
// Each request is an attempt. It takes the draws of rules before the handler runs, and is refused
// if they have no tokens. It gets the tokens back only if the handler calls [Succeeded], whatever
// the response's status is.
//
// The handler can add to the attempt, as when it reads the account's name from the body. Whatever
// it draws from l with the request's context, before it calls Succeeded, is given back too. Draws
// from other limiters, and those of middleware behind this one, are not.
func (l *Limiter) CountAttempts(rules ...Rule) func(http.Handler) http.Handler {
	rules = checkRules(rules)
	l.countsAttempts.Store(true)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			res, wrapped := response.Wrap(w, &l.reporter)
			defer res.Finish()
			a := &attempt{Context: r.Context(), limiter: l, outer: attemptIn(r.Context())}
			var room [8]Draw
			var d Decision
			draws := l.drawsOf(r, rules, room[:0])
			if err := l.decideRequest(res, r, draws, &d); !d.Allowed {
				l.answer(w, r, res.Report, &d, err)
				return
			}
			a.add(w, res.Report, &d, draws)
			res.OnStatus = func(int) bool {
				a.showFailure(w, res.Report)
				return true
			}
			defer res.Commit(http.StatusOK) // also for the answer to a panic
			next.ServeHTTP(wrapped, r.WithContext(a))
		})
	}
}

// Succeeded tells [Limiter.CountAttempts] that the guess was right, and gives back the tokens that
// the attempt took. ctx is the request's context. Call it before you write the response, so that
// the headers show the tokens as given back. A second call does nothing, and neither does a call
// outside that middleware.
func Succeeded(ctx context.Context) {
	for a := attemptIn(ctx); a != nil; a = a.outer {
		a.mu.Lock()
		calls := a.calls
		a.calls, a.succeeded = nil, true
		a.mu.Unlock()
		for i := range calls {
			a.limiter.undo(ctx, &calls[i])
		}
	}
}

// undo gives back what a call has cost its attempt. Its places stay, as the request goes on.
// The observer hears of a store that is down.
func (l *Limiter) undo(ctx context.Context, c *attemptCall) {
	refunds := slices.DeleteFunc(c.draws, func(d Draw) bool { return d.opts == nil || traits(d.opts.bucket.family.Load()) == inFlight })
	clears := func(d Draw) bool { return d.opts.bucket.clearOnSuccess }
	if slices.ContainsFunc(refunds, clears) {
		// A reset that the store misses is lost, but a refund is sent once the store is back.
		if l.Reset(ctx, slices.DeleteFunc(slices.Clone(refunds), func(d Draw) bool { return !clears(d) })...) == nil {
			refunds = slices.DeleteFunc(refunds, clears)
		}
	}
	_ = l.adjust(ctx, engine.Refund, refunds, &c.decision)
}

// ClearOnSuccess makes [Succeeded] reset the attempt's keys in this bucket, so that earlier failures are
// forgotten. By default a success gives back only its own tokens. Use it for a key that names an
// account. Do not use it for an address: a guesser could clear that by logging in to their own account.
func ClearOnSuccess() BucketOption { return func(s *bucketSettings) { s.clearOnSuccess = true } }

// Lockout makes a bucket lock a key out when it refuses that key as [Exhausted]. The first lockout
// lasts for first, and each further one twice as long as the one before, up to longest. Calls during
// a lockout are refused as [LockedOut], and do not prolong it. The doubling starts over when the key
// is reset, or once longest has passed since its last lockout ended.
//
// A stranger can lock out any key that they can name. So for a login, put the lockout on a key made
// of the account and the address, and give the account alone a plain limit.
func Lockout(first, longest time.Duration) BucketOption {
	need(minPeriod <= first && first <= longest && longest <= maxPeriod,
		"Lockout(%v, %v): write two times from 1ms to 366 days, the shorter one first", first, longest)
	lockout := rule.NewLockout(int64(first.Round(time.Microsecond)), int64(longest.Round(time.Microsecond)))
	return func(s *bucketSettings) { s.lockout = lockout }
}

// An attempt is the context of a request behind CountAttempts. It keeps the calls that
// a success undoes.
type attempt struct {
	context.Context
	limiter *Limiter
	outer   *attempt // of the same middleware further out, or nil

	mu        sync.Mutex // a handler may draw, or succeed, on another goroutine
	calls     []attemptCall
	succeeded bool

	// Most attempts are one short call, which these hold without an allocation of its own.
	firstCall  [1]attemptCall
	firstDraws [inlineDraws]Draw
}

// An attemptCall is an admitted call that is part of an attempt.
type attemptCall struct {
	decision Decision
	draws    []Draw
	shown    bool // in the response's headers
}

type attemptKey struct{}

func (a *attempt) Value(key any) any {
	if key == (attemptKey{}) {
		return a
	}
	return a.Context.Value(key)
}

// attemptIn returns the innermost attempt of a request, or nil.
func attemptIn(ctx context.Context) *attempt {
	a, _ := ctx.Value(attemptKey{}).(*attempt)
	return a
}

// attemptOf returns the attempt that l's draws with this context are part of, or nil.
func (l *Limiter) attemptOf(ctx context.Context) *attempt {
	if !l.countsAttempts.Load() {
		return nil
	}
	a := attemptIn(ctx)
	for a != nil && a.limiter != l {
		a = a.outer
	}
	return a
}

// joinAttempt makes a call that sets no headers part of the attempt in ctx, if it was admitted.
func (l *Limiter) joinAttempt(ctx context.Context, d *Decision, draws []Draw) {
	if a := l.attemptOf(ctx); a != nil && d.Allowed {
		a.add(nil, nil, d, draws)
	}
}

// add makes an admitted call part of a, unless a has succeeded already. If w is not nil, add also
// sets the headers as a success would leave them. If there is no success, showFailure corrects them.
func (a *attempt) add(w http.ResponseWriter, report *response.Report, d *Decision, draws []Draw) {
	a.mu.Lock()
	open := !a.succeeded && d.count > 0
	if open {
		var room []Draw
		if a.calls == nil {
			a.calls, room = a.firstCall[:0], a.firstDraws[:0]
		}
		a.calls = append(a.calls, attemptCall{*d, append(room, draws...), w != nil})
	}
	a.mu.Unlock()
	if w == nil {
		return
	}
	if open {
		d = new(d.refunded())
	}
	a.limiter.setHeaders(w, report, d)
}

// drop takes out a call that the handler has refunded itself, so that a success does not repeat that.
func (a *attempt) drop(d *Decision) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.calls = slices.DeleteFunc(a.calls, func(c attemptCall) bool { return c.decision == *d })
}

// showFailure sets the headers to what the attempt has cost, which is nothing after a success.
func (a *attempt) showFailure(w http.ResponseWriter, report *response.Report) {
	a.mu.Lock()
	calls := append(make([]attemptCall, 0, 2), a.calls...) // mostly on the stack
	a.mu.Unlock()
	for i := range calls {
		if calls[i].shown {
			a.limiter.setHeaders(w, report, &calls[i].decision)
		}
	}
}

// refunded returns the decision of an admitted call as a success leaves it.
func (d Decision) refunded() Decision {
	if d.spill != nil {
		d.spill = &spill{entries: slices.Clone(d.entries())}
	}
	entries := d.entries()
	for i := range entries {
		switch e := &entries[i]; {
		case bucketLimitOf(e.limit).bucket.clearOnSuccess:
			e.Taken = e.Used
			fallthrough
		case !e.hasPlaces():
			e.Figures = e.Refunded(&e.limit.Rate)
		}
	}
	if at := closest(entries); at >= 0 {
		d.report(&entries[at], at)
	}
	return d
}
