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

// AtOnce returns a limit on calls in flight: a key has that many places, and a draw takes
// as many as it costs. A refusal states a wait of one second.
//
// Behind the limiter's middleware, places are freed when the handler returns or panics,
// whether a rule or [Limiter.Admit] took them. With no middleware around it, Admit frees them
// when the request's context ends. Those of [Limiter.Take] need [Limiter.Release].
//
// In a shared store a server renews its places, and those of one that has died are free within 30 s.
func AtOnce(places int) Limit { return Limit{count: places, burst: places, traits: inFlight} }

// LapseAfter sets how long a direct call keeps its places if it is never released; see
// [AtOnce]. The default is an hour. The places of an HTTP request do not lapse.
func LapseAfter(d time.Duration) BucketOption {
	need(minPeriod <= d && d <= maxPeriod, "LapseAfter(%v): write a time from 1ms to 366 days", d)
	return func(s *bucketSettings) { s.lapse = d }
}

const defaultLapse = time.Hour

// Release frees the places that the call with the decision d has; see [AtOnce]. It leaves the
// call's other draws as they are, and works on a context that is done. Releasing twice, or
// releasing a refusal, does nothing.
//
// If a shared store does not hear of it now, the places are still free there within 30 s.
func (l *Limiter) Release(ctx context.Context, d Decision) error {
	steps := make([]engine.Step, 0, 1)
	entries := d.entries()
	for i := range entries {
		if e := &entries[i]; e.hasPlaces() {
			if b := ownerOf(e.limit).bucket; b.limiter != l {
				return b.fault(errors.New("it belongs to another limiter"))
			}
			steps = l.engine.AppendRelease(steps, e.limit, e.hash, &e.Figures)
		}
	}
	return l.engine.GiveBack(uncancelled(ctx), engine.Refund, steps)
}

func (e *entry) hasPlaces() bool { return e.Taken > 0 && e.limit.Kind == rule.InFlight }

var errNoRelease = errors.New("it limits calls in flight, and this call has no way to free its places: " +
	"use Take and Release, Admit or Middleware")

// claimPlaces readies the steps of a call that are for places.
func claimPlaces(steps []engine.Step, by source) error {
	for i := range steps {
		if s := &steps[i]; s.InFlight() {
			if by&releases == 0 {
				return fmt.Errorf("ratelimit: bucket %q: %w", s.Limit.Bucket.Name, errNoRelease)
			}
			s.NewClaim(by&lasts != 0)
		}
	}
	return nil
}

// decideFor is decide for a request. It has the places of the call freed when the handler
// that was given w returns, or else when the request's context ends.
func (l *Limiter) decideFor(w http.ResponseWriter, r *http.Request, draws []Draw, d *Decision) error {
	ctx := r.Context()
	if !l.countsPlaces.Load() && l.stored.Load() == nil { // a stored override may be the first limit with places
		_, err := l.decide(ctx, engine.Take, draws, d, releases)
		return err
	}
	by, res := releases, response.Serving(w)
	if res != nil || ctx.Done() != nil {
		by |= lasts
	}
	_, err := l.decide(ctx, engine.Take, draws, d, by)
	if slices.ContainsFunc(d.entries(), func(e entry) bool { return e.hasPlaces() }) {
		taken := *d
		release := func() { _ = l.Release(ctx, taken) } // the observer hears of a store that is down
		if res == nil || !res.AfterHandler(release) {
			context.AfterFunc(ctx, release)
		}
	}
	return err
}
