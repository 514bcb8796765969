// Package conformance is the suite of what a limiter does, whichever
// store keeps its counts.
package conformance

import (
	"context"
	"reflect"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// T is a test, or one run of a property.
type T interface {
	require.TestingT
	Cleanup(func())
}

// A Subject is a store under test.
type Subject struct {
	// Resolution is the store's smallest step of time.
	Resolution time.Duration

	// Fresh returns the options for a limiter on an empty store whose clock shows now.
	// It runs inside a synctest bubble, where time stands still during real I/O.
	Fresh func(t T, now func() time.Time) []ratelimit.Option

	// InPieces says that even a chain for one key is decided a bucket at a time, so that other
	// calls can see a charge which is then given back.
	InPieces bool

	// Restless says that timers keep firing while no call is made, so fake days would take too long.
	Restless bool
}

// Memory is the store that a limiter has by default.
var Memory = Subject{Resolution: time.Nanosecond, Fresh: func(T, func() time.Time) []ratelimit.Option { return nil }}

// Run runs the suite.
func Run(t *testing.T, s Subject) {
	t.Helper()
	groups := [][]func(*world){
		refills, chains, clocks, ceilings, holds, changes, adjustments, quotas,
		plans, calendars, slidingWindows, places, lockouts, warnings,
	}
	if !s.InPieces {
		groups = append(groups, storedOverrides)
	}
	for _, group := range groups {
		for _, test := range group {
			name := runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name()
			t.Run(name[strings.LastIndexByte(name, '.')+1:], func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { test(newWorld(t, s)) })
			})
		}
	}
	t.Run("aStatedWaitIsExact", func(t *testing.T) {
		for _, k := range []kind{refillingKind, mixedKind, slidingKind} {
			t.Run(k.name, func(t *testing.T) { aStatedWaitIsExact(t, s, k) })
		}
	})
	t.Run("decisionsMatchAModel", func(t *testing.T) { decisionsMatchAModel(t, s, refillingKey) })
	t.Run("calendarsMatchAModel", func(t *testing.T) { decisionsMatchAModel(t, s, calendarKey) })
	t.Run("changedCalendarsMatchALog", func(t *testing.T) { changedCalendarsMatchALog(t, s) })
	t.Run("slidingWindowsMatchALog", func(t *testing.T) { slidingWindowsMatchALog(t, s) })
	t.Run("placesMatchASet", func(t *testing.T) { placesMatchASet(t, s) })
	t.Run("lockoutsMatchAModel", func(t *testing.T) { lockoutsMatchAModel(t, s) })
}

// A world is a limiter in the fake time of a bubble, on a clock that can also be set.
type world struct {
	*require.Assertions
	*ratelimit.Limiter
	tick     time.Duration
	inPieces bool
	options  []ratelimit.Option // of the limiter

	*offset
	calls []*call // that start has made
}

// An offset is how far a world's clock is ahead of the bubble's. It stands apart from the world,
// because a store that could reach its own limiter would never be collected.
type offset struct{ ahead atomic.Int64 }

func (o *offset) now() time.Time { return time.Now().Add(time.Duration(o.ahead.Load())) }

// minute is the start of a clock minute and of a UTC hour.
var minute = time.Unix(1_792_310_400, 0)

func newWorld(t T, s Subject) *world {
	w := &world{offset: new(offset), Assertions: require.New(t), tick: s.Resolution, inPieces: s.InPieces}
	w.at(minute)
	w.options = append(s.Fresh(t, w.now), ratelimit.WithClock(w))
	w.Limiter = ratelimit.New(w.options...)
	t.Cleanup(func() {
		for _, c := range w.calls {
			c.cancel()
		}
	})
	return w
}

func (w *world) Now() time.Time                       { return w.now() }
func (*world) After(d time.Duration) <-chan time.Time { return time.After(d) }

// at sets the clock. No timer fires.
func (w *world) at(t time.Time) { w.ahead.Store(int64(time.Until(t))) }

// wait lets d pass, or steps the clock back if d is negative.
func (w *world) wait(d time.Duration) {
	if d < 0 || len(w.calls) == 0 {
		w.ahead.Add(int64(d))
		return
	}
	w.sleep(d)
}

// sleep lets d pass with the timers firing, as those that renew leases must.
func (*world) sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// A call is made on a goroutine of its own, so that it can be held.
type call struct {
	stop context.CancelFunc
	done chan struct{}

	// These are set once the call is done.
	decisions []ratelimit.Decision
	err       error
	took      time.Duration
}

// start makes a call, and returns once that has ended or is held.
func (w *world) start(draws ...ratelimit.Draw) *call {
	return w.startWith(func(ctx context.Context) ([]ratelimit.Decision, error) {
		d, err := w.Take(ctx, draws...)
		return []ratelimit.Decision{d}, err
	})
}

func (w *world) startBatch(draws ...ratelimit.Draw) *call {
	return w.startWith(func(ctx context.Context) ([]ratelimit.Decision, error) { return w.TakeBatch(ctx, draws...) })
}

func (w *world) startWith(take func(context.Context) ([]ratelimit.Decision, error)) *call {
	ctx, stop := context.WithCancel(context.Background())
	c, began := &call{stop: stop, done: make(chan struct{})}, time.Now()
	w.calls = append(w.calls, c)
	go func() {
		defer close(c.done)
		c.decisions, c.err = take(ctx)
		c.took = time.Since(began)
	}()
	synctest.Wait()
	return c
}

func (c *call) isHeld() bool {
	select {
	case <-c.done:
		return false
	default:
		return true
	}
}

// cancel ends the call's context, and returns once all that follows from that has happened.
func (c *call) cancel() {
	c.stop()
	synctest.Wait()
}

// passedAfter waits for c, and checks that it was admitted after being held for d.
func (w *world) passedAfter(d time.Duration, c *call) ratelimit.Decision {
	<-c.done
	w.NoError(c.err)
	w.True(c.decisions[0].Allowed, "refused: %+v", c.decisions[0])
	w.Equal([]time.Duration{w.up(d), w.up(d)}, []time.Duration{c.took, c.decisions[0].Held})
	return c.decisions[0]
}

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

func (w *world) peek(draws ...ratelimit.Draw) ratelimit.Decision {
	d, err := w.Peek(context.Background(), draws...)
	w.NoError(err)
	return d
}

func (w *world) left(draw ratelimit.Draw) int { return w.peek(draw).Remaining }

func (w *world) quota(draw ratelimit.Draw) ratelimit.Quota { return w.peek(draw).Quotas()[0] }

func (w *world) charge(draws ...ratelimit.Draw) { w.NoError(w.Charge(context.Background(), draws...)) }

func (w *world) reset(draws ...ratelimit.Draw) { w.NoError(w.Reset(context.Background(), draws...)) }

func (w *world) release(d ratelimit.Decision) { w.NoError(w.Release(context.Background(), d)) }

// fails checks that the draws are an error whose text has the given words.
func (w *world) fails(words string, draws ...ratelimit.Draw) {
	_, err := w.Take(context.Background(), draws...)
	w.ErrorContains(err, words)
}

func (w *world) batch(draws ...ratelimit.Draw) []ratelimit.Decision {
	decisions, err := w.TakeBatch(context.Background(), draws...)
	w.NoError(err)
	return decisions
}

// cancelled makes a call that is held, runs meanwhile, and cancels the call.
func (w *world) cancelled(meanwhile func(), draws ...ratelimit.Draw) {
	c := w.start(draws...)
	meanwhile()
	c.cancel()
	w.False(c.isHeld())
	w.ErrorIs(c.err, context.Canceled)
}
