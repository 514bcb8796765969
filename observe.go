package ratelimit

import (
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/token"
)

// An Event is something that an operator may want to know; see [WithObserver].
// Its Kind says which other fields are set.
type Event struct {
	Kind     EventKind
	Reason   Reason
	joined   bool // see marks
	Bucket   *Bucket
	Duration time.Duration
	Keys     int
	Err      error
	key      string
}

// An EventKind says what happened.
type EventKind uint8

// The kinds of event. The first three have a Bucket and a Key.
const (
	EventAdmitted     EventKind = iota + 1 // a bucket was charged, for a call that was held for Duration
	EventRefused                           // a bucket refused, for Reason
	EventWouldRefuse                       // a [Shadow] bucket would have refused, for Reason
	EventDeclared                          // Bucket was declared
	EventForgotten                         // Bucket forgot Keys keys at its bound
	EventStoreCall                         // a call waited Duration for the shared store, and got Err
	EventFallback                          // a call was decided in memory, because of Err
	EventFailedClosed                      // a call was not decided, because of Err
	EventStoreDown                         // an outage began, with Err
	EventStoreUp                           // the outage ended
)

// Key returns the parts of the key that was admitted or refused. They are raw,
// and may be secrets.
func (e Event) Key() []string {
	if e.Kind > EventWouldRefuse {
		return nil
	}
	return storeKey(e.key, e.joined).Parts()
}

// LogValue lets an event be logged with slog. It leaves out the key.
func (e Event) LogValue() slog.Value {
	attrs := []slog.Attr{slog.String("kind", e.Kind.String())}
	if e.Bucket != nil {
		attrs = append(attrs, slog.String("bucket", e.Bucket.name))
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
	if e.Err != nil {
		attrs = append(attrs, slog.Any("error", e.Err))
	}
	return slog.GroupValue(attrs...)
}

// String returns the same as LogValue, so that printing an event leaves out the key too.
func (e Event) String() string { return e.LogValue().String() }

// String returns the kind's name, such as "would_refuse".
func (k EventKind) String() string {
	names := [...]string{
		"unknown", "admitted", "refused", "would_refuse", "declared", "forgotten",
		"store_call", "fallback", "failed_closed", "store_down", "store_up",
	}
	if k > EventStoreUp {
		k = 0
	}
	return names[k]
}

// WithObserver calls observe for each [Event], on the goroutine of the call that
// caused it; only the end of an outage may have none. So observe must be quick and
// safe for concurrent use. It may call the limiter. A limiter may have several observers.
func WithObserver(observe func(Event)) Option {
	need(observe != nil, "WithObserver(nil): pass a function, or leave the option out")
	return func(l *Limiter) { l.observers = append(l.observers, observe) }
}

func (l *Limiter) notify(e Event) {
	for _, observe := range l.observers {
		observe(e)
	}
}

// observe reports what each step of a call came to.
func (l *Limiter) observe(steps []step, held time.Duration) {
	for i := range steps {
		switch s := &steps[i]; {
		case s.charged && s.wait > 0 && !s.quota.bucket.shadow:
			l.observeDraw(s.draw, 0, held)
		case s.charged || s.refusal != 0: // and not a step that had room when another refused
			l.observeDraw(s.draw, s.refusal, 0)
		}
	}
}

func (l *Limiter) observeDraw(d Draw, refusal Reason, held time.Duration) {
	kind := EventAdmitted
	if refusal != 0 && d.marks.bucket.shadow {
		kind = EventWouldRefuse
	} else if refusal != 0 {
		kind = EventRefused
	}
	for _, observe := range l.observers {
		observe(Event{Kind: kind, Reason: refusal, Bucket: d.marks.bucket, Duration: held, key: d.key, joined: d.marks.joined})
	}
}

func (l *Limiter) log() *slog.Logger {
	if l.logger == nil {
		return slog.Default()
	}
	return l.logger
}

// A throttle lets a log line through once a minute.
type throttle struct{ next atomic.Int64 }

func (t *throttle) due(now token.Time) bool {
	next := t.next.Load()
	return now.Mono >= next && t.next.CompareAndSwap(next, now.Mono+int64(time.Minute))
}
