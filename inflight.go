package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/response"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// AtOnce returns a limit on calls in flight. Each key has that many places, and a call keeps as
// many as its cost until it ends. A refusal tells the client to retry after one second.
//
// Behind the limiter's middleware, places are freed when the handler returns or panics,
// whether a rule or [Limiter.Admit] took them. With no middleware around it, Admit frees them
// when the request's context ends. After [Limiter.Take], free them with [Limiter.Release].
//
// In a shared store, the places of a server that has died are free within 30 s.
func AtOnce(places int) Limit { return Limit{count: places, burst: places, traits: inFlight} }

// LapseAfter sets how long a call of [Limiter.Take] keeps its places if [Limiter.Release] is never
// called. The default is an hour. An HTTP request keeps its places for as long as it runs.
func LapseAfter(d time.Duration) BucketOption {
	need(minPeriod <= d && d <= maxPeriod, "LapseAfter(%v): write a time from 1ms to 366 days", d)
	return func(s *bucketSettings) { s.lapse = d }
}

const defaultLapse = time.Hour

// Release frees the places that a call took under limits of [AtOnce]. d is the decision of that call.
// It leaves the call's other draws as they are, and works even if ctx is done. Releasing twice, or
// releasing a refusal, does nothing.
//
// If Release cannot reach a shared store, the places are freed there within 30 s all the same.
func (l *Limiter) Release(ctx context.Context, d Decision) error {
	steps := make([]engine.Step, 0, 1)
	entries := d.entries()
	for i := range entries {
		if e := &entries[i]; e.hasPlaces() {
			if b := bucketLimitOf(e.limit).bucket; b.limiter != l {
				return b.wrap(errors.New("it belongs to another limiter"))
			}
			steps = l.engine.AppendRelease(steps, e.limit, e.hash, &e.Figures)
		}
	}
	return l.engine.GiveBack(uncancelled(ctx), engine.Refund, steps)
}

func (e *entry) hasPlaces() bool { return e.Taken > 0 && e.limit.Kind == rule.InFlight }

var errNoRelease = errors.New("it limits calls in flight, and this call has no way to free its places: " +
	"use Take and Release, Admit or Middleware")

// claimPlaces gives a claim to each step that takes places. It fails if the caller could not free them.
func claimPlaces(steps []engine.Step, flags callFlags) error {
	for i := range steps {
		if s := &steps[i]; s.InFlight() {
			if flags&canRelease == 0 {
				return fmt.Errorf("ratelimit: bucket %q: %w", s.Limit.Bucket.Name, errNoRelease)
			}
			s.NewClaim(flags&willRelease != 0)
		}
	}
	return nil
}

// decideRequest is decide for a request. It has the places of the call freed when the handler
// that was given w returns, or else when the request's context ends.
func (l *Limiter) decideRequest(w http.ResponseWriter, r *http.Request, draws []Draw, d *Decision) error {
	ctx := r.Context()
	if !l.countsPlaces.Load() && l.stored.Load() == nil { // a stored override may be the first limit with places
		_, err := l.decide(ctx, engine.Take, draws, d, canRelease)
		return err
	}
	flags, res := canRelease, response.Serving(w)
	if res != nil || ctx.Done() != nil {
		flags |= willRelease
	}
	_, err := l.decide(ctx, engine.Take, draws, d, flags)
	if slices.ContainsFunc(d.entries(), func(e entry) bool { return e.hasPlaces() }) {
		taken := *d
		release := func() { _ = l.Release(ctx, taken) } // the observer hears of a store that is down
		if res == nil || !res.AfterHandler(release) {
			context.AfterFunc(ctx, release)
		}
	}
	return err
}
