package ratelimit

import (
	"cmp"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/rule"
)

// WithLogger replaces [slog.Default]. A limiter logs only trouble and its end,
// and never a key.
func WithLogger(logger *slog.Logger) Option {
	need(logger != nil, "WithLogger(nil): to log nothing, pass slog.New(slog.DiscardHandler)")
	return func(s *settings) { s.logger = logger }
}

// Logger returns the logger of [WithLogger], or else [slog.Default].
func (l *Limiter) Logger() *slog.Logger { return cmp.Or(l.logger, slog.Default()) }

// A throttle lets a log line through once a minute.
type throttle struct{ next atomic.Int64 }

func (t *throttle) due(now rule.Time) bool {
	next := t.next.Load()
	return now.Mono >= next && t.next.CompareAndSwap(next, now.Mono+int64(time.Minute))
}

func (t *throttle) reset() { t.next.Store(0) }
