package fleet_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fakestore"
)

// A rig is a store that a test can take down or slow, in fake time.
type rig struct {
	*testing.T
	store   fakestore.Store
	down    atomic.Bool
	mute    atomic.Bool // it reads, but the write and the reply are lost
	perKey  time.Duration
	last    *ratelimit.Limiter // of the fleet
	delay   atomic.Int64
	updates atomic.Int64 // that reached a count
	tries   atomic.Int64 // of any update
	events  [ratelimit.EventNearLimit + 1]atomic.Int64
}

func onRig(t *testing.T, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t}
		test(r)
		r.mend()
		time.Sleep(5 * time.Second) // for what is still on its way
	})
}

func (r *rig) update(ctx context.Context, keys []string, change change) error {
	if r.tries.Add(1); r.down.Load() {
		return errRefused
	}
	if r.mute.Load() {
		_ = r.store.Update(ctx, keys, func(now time.Time, values [][]byte) []ratelimit.Write { change(now, values); return nil })
		<-ctx.Done()
	}
	if time.Sleep(time.Duration(r.delay.Load()) + r.perKey*time.Duration(len(keys))); ctx.Err() != nil {
		return ctx.Err()
	}
	if !strings.Contains(keys[0], "}#") {
		r.updates.Add(1)
	}
	return r.store.Update(ctx, keys, change)
}

func (r *rig) server(opts ...ratelimit.Option) *ratelimit.Limiter {
	return r.serverOn(r.update, opts...)
}

func (r *rig) serverOn(store fakestore.Func, opts ...ratelimit.Option) *ratelimit.Limiter {
	count := ratelimit.WithObserver(func(e ratelimit.Event) { r.events[e.Kind].Add(1) })
	return ratelimit.New(append(opts, ratelimit.WithStore(store), quiet, count)...)
}

// fleet returns the same bucket on n servers that have all seen its key "k", and each other.
func (r *rig) fleet(n int, limit ratelimit.Limit, opts ...ratelimit.BucketOption) (all []*ratelimit.Bucket) {
	for range n {
		l := r.server()
		b := l.Bucket("b", limit, opts...)
		_, err := l.Take(r.Context(), b.For("k").Cost(0))
		require.NoError(r, err)
		all, r.last = append(all, b), l
	}
	time.Sleep(time.Second)
	return all
}

// stored returns what the store says that a key of the bucket "b" has used.
func (r *rig) stored(limit ratelimit.Limit, key string) int {
	l := r.server()
	d, err := l.Peek(r.Context(), l.Bucket("b", limit, ratelimit.InOutage(ratelimit.OutageFail)).For(key))
	require.NoError(r, err)
	return d.Quotas()[0].Used
}

func (r *rig) mend() {
	r.down.Store(false)
	r.mute.Store(false)
	time.Sleep(time.Second)
}

func (r *rig) take(draws ...ratelimit.Draw) ratelimit.Decision {
	d, err := r.last.Take(r.Context(), draws...)
	require.NoError(r, err)
	return d
}

func (r *rig) refund(d ratelimit.Decision, draw ratelimit.Draw) {
	require.NoError(r, r.last.Refund(r.Context(), d, draw))
}

func passing(n int, b *ratelimit.Bucket, key string) (passed int) {
	for range n {
		if b.Allow(key) {
			passed++
		}
	}
	return passed
}
