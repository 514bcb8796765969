// Package fleet connects a limiter to the store that it shares with other servers,
// and decides its calls in memory while that store is down.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// ErrUnavailable is wrapped by the error of a call that the store did not decide.
var ErrUnavailable = errors.New("ratelimit: the store is unavailable")

// A Store keeps counts for many servers.
type Store interface {
	// Resolution returns the store's smallest step of time.
	Resolution() time.Duration

	// Apply is [engine.Shared.Apply], and also returns how long it waited for the store.
	// That is 0 if it made no round trip.
	Apply(ctx context.Context, op engine.Op, steps []engine.Step) (time.Duration, error)

	// Outage returns why some or all of the store is unavailable, or nil.
	Outage() error

	// AfterOutage calls f, on another goroutine, once there is no outage.
	AfterOutage(f func())
}

// Events hears what happens with a store.
type Events interface {
	Called(ctx context.Context, took time.Duration, err error)
	FellBack(ctx context.Context, err error)
	FailedClosed(ctx context.Context, err error)
	Down(err error)
	Up()
}

// A Server is one limiter's part in a fleet.
type Server struct {
	store      Store
	memory     *engine.Engine
	failClosed bool
	events     Events

	mirrors sync.Map    // *engine.Bucket to *mirror
	down    atomic.Bool // as events was last told
	telling sync.Mutex  // held while it is told
}

// New returns a server on store. In an outage it decides calls in memory, or fails
// them if failClosed is set.
func New(store Store, memory *engine.Engine, failClosed bool, events Events) *Server {
	return &Server{store: store, memory: memory, failClosed: failClosed, events: events}
}

// Apply implements [engine.Shared].
func (s *Server) Apply(ctx context.Context, op engine.Op, steps []engine.Step) error {
	took, err := s.store.Apply(ctx, op, steps)
	s.noteOutage()
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	if took > 0 {
		s.events.Called(ctx, took, err)
	}
	if err == nil {
		if took > 0 && !s.failClosed && op != engine.Peek {
			s.remember(op, steps)
		}
		return nil
	}

	if s.failClosed && slices.ContainsFunc(steps, func(s engine.Step) bool { return !s.Limit.Bucket.Shadow }) {
		s.events.FailedClosed(ctx, err)
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	s.events.FellBack(ctx, err)
	s.memory.InMemory(op, steps)
	for i := range steps {
		level := &steps[i].Level
		raise(&s.mirrorOf(&steps[i]).ownUntil, level.Now.Mono+level.Wait(steps[i].Limit.Burst))
	}
	if op == engine.Reset { // the operator's own act, so they hear that it did not reach the store
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return nil
}

// A mirror is what a bucket needs to keep a copy of the store in its own table.
type mirror struct {
	seen     [64]atomic.Int64 // the store's time in the newest reply, for keys by hash
	ownUntil atomic.Int64     // until this Mono, the table holds use that the store never saw
}

func (s *Server) mirrorOf(step *engine.Step) *mirror {
	m, ok := s.mirrors.Load(step.Limit.Bucket)
	if !ok {
		m, _ = s.mirrors.LoadOrStore(step.Limit.Bucket, new(mirror))
	}
	return m.(*mirror)
}

// remember copies the levels that the store gave into memory.
func (s *Server) remember(op engine.Op, steps []engine.Step) {
	now := s.memory.Clock.Now()
	for i := range steps {
		step, m := &steps[i], s.mirrorOf(&steps[i])
		s.memory.Keep(step, now, func(kept rule.Level) bool {
			newest := raise(&m.seen[step.Hash%uint64(len(m.seen))], step.Level.Now.Mono)
			return op == engine.Refund || op == engine.Reset || newest && now.Mono >= m.ownUntil.Load() ||
				step.Level.Wait(step.Limit.Burst) > kept.Wait(step.Limit.Burst)
		})
	}
}

// raise sets v to n if that is more, and reports whether it was.
func raise(v *atomic.Int64, n int64) bool {
	for {
		if old := v.Load(); old >= n || v.CompareAndSwap(old, n) {
			return old < n
		}
	}
}

// noteOutage tells the operator, once, that an outage has begun or ended.
func (s *Server) noteOutage() {
	if s.down.Load() != (s.store.Outage() != nil) && s.telling.TryLock() {
		defer s.telling.Unlock()
		s.tell()
	}
}

// tell does the work of noteOutage. The caller holds s.telling.
func (s *Server) tell() {
	switch err := s.store.Outage(); {
	case s.down.Swap(err != nil) == (err != nil):
	case err != nil:
		s.events.Down(err)
		s.store.AfterOutage(func() { // there may be no call to notice the end
			s.telling.Lock()
			defer s.telling.Unlock()
			s.tell()
		})
	default:
		s.events.Up()
	}
}
