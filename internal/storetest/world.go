// Package storetest is the conformance suite: what a limiter does, whichever
// store keeps its counts.
package storetest

import (
	"context"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// A Subject is a store under test.
type Subject struct {
	// Resolution is the store's smallest step of time.
	Resolution time.Duration

	// Fresh returns the options for a limiter on an empty store, and the function
	// that sets the store's clock if it has its own.
	Fresh func() (opts []ratelimit.Option, setTime func(time.Time))
}

// Memory is the store that a limiter has by default.
var Memory = Subject{time.Nanosecond, func() ([]ratelimit.Option, func(time.Time)) { return nil, nil }}

// Run runs the suite.
func Run(t *testing.T, s Subject) {
	t.Helper()
	for _, group := range [][]func(*world){refills, chains, clocks, ceilings, changes, adjustments} {
		for _, test := range group {
			name := runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name()
			t.Run(name[strings.LastIndexByte(name, '.')+1:], func(t *testing.T) { test(newWorld(t, s)) })
		}
	}
	t.Run("aStatedWaitIsExact", func(t *testing.T) { aStatedWaitIsExact(t, s) })
}

// A world is a limiter on a clock that moves only when told to.
type world struct {
	*require.Assertions
	*ratelimit.Limiter
	tick time.Duration

	mu      sync.Mutex
	now     time.Time
	setTime func(time.Time)

	// whileHeld, if set, runs during the next hold, which then never ends. Other
	// holds end at once, as if each caller had a goroutine of its own.
	whileHeld func()
}

// minute is the start of a clock minute and of a UTC hour.
var minute = time.Unix(1_792_310_400, 0)

func newWorld(t require.TestingT, s Subject) *world {
	opts, setTime := s.Fresh()
	w := &world{Assertions: require.New(t), tick: s.Resolution, setTime: setTime}
	w.Limiter = ratelimit.New(append(opts, ratelimit.WithClock(w))...)
	w.at(minute)
	return w
}

func (w *world) Now() time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.now
}

func (w *world) After(time.Duration) <-chan time.Time {
	over := make(chan time.Time)
	if during := w.whileHeld; during != nil {
		w.whileHeld = nil
		during()
	} else {
		close(over)
	}
	return over
}

func (w *world) at(t time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.now = t; w.setTime != nil {
		w.setTime(t)
	}
}

func (w *world) wait(d time.Duration) { w.at(w.Now().Add(d)) }

// up rounds d up to the store's resolution.
func (w *world) up(d time.Duration) time.Duration { return (d + w.tick - 1).Truncate(w.tick) }

// key returns a draw on a new bucket.
func (w *world) key(name string, limit ratelimit.Limit, opts ...ratelimit.BucketOption) ratelimit.Draw {
	return w.Bucket(name, limit, opts...).For("k")
}

func (w *world) take(draws ...ratelimit.Draw) ratelimit.Decision {
	d, err := w.Take(context.Background(), draws...)
	w.NoError(err)
	return d
}

func (w *world) passes(draws ...ratelimit.Draw) ratelimit.Decision {
	d := w.take(draws...)
	w.True(d.Allowed, "refused: %+v", d)
	return d
}

// refused checks that the draws are refused with the given wait.
func (w *world) refused(wait time.Duration, draws ...ratelimit.Draw) ratelimit.Decision {
	d := w.take(draws...)
	w.False(d.Allowed, "admitted: %+v", d)
	w.Equal(w.up(wait), d.RetryAfter)
	return d
}

// passing returns how many of n calls pass.
func (w *world) passing(n int, draws ...ratelimit.Draw) (passed int) {
	for range n {
		if w.take(draws...).Allowed {
			passed++
		}
	}
	return passed
}

func (w *world) left(draw ratelimit.Draw) int {
	d, err := w.Peek(context.Background(), draw)
	w.NoError(err)
	return d.Remaining
}

func (w *world) batch(draws ...ratelimit.Draw) []ratelimit.Decision {
	decisions, err := w.TakeBatch(context.Background(), draws...)
	w.NoError(err)
	return decisions
}

// cancelled makes a call that is held, runs meanwhile, and cancels the call.
func (w *world) cancelled(meanwhile func(), draws ...ratelimit.Draw) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	w.whileHeld = func() { meanwhile(); cancel() }
	_, err := w.Take(ctx, draws...)
	w.ErrorIs(err, context.Canceled)
}
