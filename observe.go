package ratelimit

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/key"
)

// An Event is something that an operator may want to know; see [WithObserver].
// The constants of [EventKind] say which other fields each kind sets.
type Event struct {
	Kind     EventKind
	Reason   Reason
	joined   bool // see drawOptions
	Bucket   *Bucket
	Cost     int
	Duration time.Duration
	Keys     int
	Err      error

	ctx         context.Context
	key         string
	limit       *bucketLimit
	used, reset int64
}

// An EventKind says what happened.
type EventKind uint8

// The kinds of event. EventAdmitted, EventRefused, EventWouldRefuse and EventNearLimit are about a draw.
// They have its Bucket and Cost, and also [Event.Key] and [Event.Quota].
const (
	EventAdmitted     EventKind = iota + 1 // a bucket was charged, for a call that was held for Duration
	EventRefused                           // a bucket refused, for Reason
	EventWouldRefuse                       // a [Shadow] bucket would have refused, for Reason
	EventDeclared                          // Bucket was declared
	EventForgotten                         // to bound its memory, Bucket forgot Keys keys, or what they used in an outage
	EventStoreCall                         // a call waited Duration for the shared store, and got Err
	EventFallback                          // a call was decided in memory, because of Err
	EventFailedClosed                      // a call was not decided, because of Err
	EventStoreDown                         // an outage began, with Err
	EventStoreUp                           // the outage ended
	EventAuthFailed                        // [Policy.Authenticate] failed with Err, whose text may quote a key
	EventNearLimit                         // a key has used the share of its burst that [WarnAt] names
)

// String returns the kind's name, such as "would_refuse".
func (k EventKind) String() string {
	names := [...]string{
		"unknown", "admitted", "refused", "would_refuse", "declared", "forgotten",
		"store_call", "fallback", "failed_closed", "store_down", "store_up", "auth_failed", "near_limit",
	}
	if int(k) >= len(names) {
		k = 0
	}
	return names[k]
}

// Context returns the context of the call that caused the event, with its values, such
// as a trace. For an event that belongs to no one call it is [context.Background].
func (e Event) Context() context.Context {
	if e.ctx == nil {
		return context.Background()
	}
	return e.ctx
}

// Key returns the parts of the draw's key, or nil if the event is not about a draw.
// They are raw, and may be secrets.
func (e Event) Key() []string {
	if e.limit == nil {
		return nil
	}
	return key.Of(e.key, e.joined).Parts()
}

// Quota returns the usage of the draw's key, as the call left it. It is zero if the
// event is not about a draw.
func (e Event) Quota() Quota {
	if e.limit == nil {
		return Quota{}
	}
	return e.limit.quota(e.used, e.reset)
}

// LogValue lets an event be logged with slog. It leaves out the key, and an error that may quote one.
func (e Event) LogValue() slog.Value {
	attrs := []slog.Attr{slog.String("kind", e.Kind.String())}
	if e.Bucket != nil {
		attrs = append(attrs, slog.String("bucket", e.Bucket.Name()))
	}
	if e.Reason != 0 {
		attrs = append(attrs, slog.String("reason", e.Reason.String()))
	}
	if e.Duration != 0 {
		attrs = append(attrs, slog.Duration("duration", e.Duration))
	}
	if e.Keys != 0 {
		attrs = append(attrs, slog.Int("keys", e.Keys))
	}
	if e.Err != nil && e.Kind != EventAuthFailed {
		attrs = append(attrs, slog.Any("error", e.Err))
	}
	return slog.GroupValue(attrs...)
}

// String returns the same as LogValue, so that printing an event leaves out the key too.
func (e Event) String() string { return e.LogValue().String() }

// WithObserver calls observe for each [Event]. It mostly runs on the goroutine of the call
// that caused the event, so it must be quick and safe for concurrent use. It may call
// the limiter. A limiter may have several observers.
func WithObserver(observe func(Event)) Option {
	need(observe != nil, "WithObserver(nil): pass a function, or leave the option out")
	return func(s *settings) { s.observers = append(s.observers, observe) }
}

// Observe adds an observer to a limiter that may be in use; see [WithObserver]. It hears of
// what happens from now on, and cannot be removed.
func (l *Limiter) Observe(observe func(Event)) {
	need(observe != nil, "Observe(nil): pass a function")
	l.mu.Lock()
	defer l.mu.Unlock()
	all := []func(Event){observe}
	if before := l.observing.Load(); before != nil {
		all = slices.Concat(*before, all)
	}
	l.observing.Store(&all)
}

func (l *Limiter) isObserved() bool { return l.observing.Load() != nil }

func (l *Limiter) notify(e Event) {
	if all := l.observing.Load(); all != nil {
		for _, observe := range *all {
			observe(e)
		}
	}
}

// notifySteps tells the observers the outcome of each step of a call. A step that had its tokens
// when another step was refused gives no event.
func (l *Limiter) notifySteps(ctx context.Context, steps []engine.Step, held int64) {
	for i := range steps {
		s := &steps[i]
		if s.Crossed && s.Undone {
			s.Crossed = l.engine.StaysCrossed(ctx, s)
		}
		kind, reason, waited := EventAdmitted, Reason(0), time.Duration(0)
		switch {
		case s.Refuses():
			kind, reason = EventRefused, Reason(s.Reason)
		case s.Outcome == engine.Refused:
			kind, reason = EventWouldRefuse, Reason(s.Reason)
		case s.Outcome != engine.Charged && !s.Crossed:
			continue
		case s.Waited:
			waited = time.Duration(held)
		}
		f, limit := s.Figures(), bucketLimitOf(s.Limit)
		e := Event{
			Kind: kind, Reason: reason, Bucket: limit.bucket, Cost: int(min(s.Cost, math.MaxInt)), Duration: waited,
			ctx: ctx, key: s.Key, joined: s.Joined, limit: limit, used: f.Used, reset: f.Reset,
		}
		if s.Outcome != engine.Read { // as it is after a Charge
			l.notify(e)
		}
		if s.Crossed {
			e.Kind, e.Duration = EventNearLimit, 0
			l.notify(e)
		}
	}
}

// notifyWarnings is notifySteps for a call that has ended with an error. Such a call may still
// have raised [EventNearLimit], and has no other event.
func (l *Limiter) notifyWarnings(ctx context.Context, steps []engine.Step) {
	for i := range steps {
		if s := &steps[i]; s.Crossed && l.isObserved() {
			s.Outcome = engine.Read
			l.notifySteps(ctx, steps[i:i+1], 0)
		}
	}
}
