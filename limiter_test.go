package ratelimit_test

import (
	"context"
	"go/token"
	"math"
	"reflect"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestADrawThatIsNotValidIsAnErrorAndDrawsNothing(t *testing.T) {
	g := newRig(t)
	k := g.Bucket("b", ratelimit.PerSecond(5)).For("secret")
	for fault, draw := range map[string]ratelimit.Draw{
		"the cost is negative": k.Cost(-1),
		"not from 0 to 1":      k.ShedBelow(20),
		"share to shed":        k.ShedBelow(math.NaN()),
		"a nil bucket":         map[string]*ratelimit.Bucket{}["gold"].For("secret").HoldUpTo(1),
		"another limiter":      g.another().Bucket("b", ratelimit.Unlimited).For("secret"),
	} {
		d, err := g.Take(t.Context(), k, draw)
		require.ErrorContains(t, err, fault)
		assert.NotContains(t, err.Error(), "secret")
		assert.False(t, d.Allowed)
		_, err = g.TakeBatch(t.Context(), k, draw)
		require.ErrorContains(t, err, fault)
		require.ErrorContains(t, g.Charge(t.Context(), k, draw), fault)
	}
	assert.Equal(t, 5, g.left(k))
}

func TestACallTakesAtMostAThousandDraws(t *testing.T) {
	g := newRig(t)
	draws := slices.Repeat([]ratelimit.Draw{g.Bucket("b", ratelimit.PerSecond(20_000)).For("k")}, 1001)
	_, err := g.Take(t.Context(), draws...)
	require.ErrorContains(t, err, "at most 1000 draws")
	_, err = g.TakeBatch(t.Context(), draws...)
	require.ErrorContains(t, err, "at most 1000 draws")
	assert.Equal(t, 19_000, g.take(draws[1:]...).Remaining)
}

func TestACancelledContextDrawsNothing(t *testing.T) {
	g := newRig(t)
	k := g.Bucket("b", ratelimit.PerSecond(5)).For("k")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := g.Take(ctx, k)
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, 5, g.left(k))
}

func TestOnTheSystemClockParallelCallsSeeEachTokenOnce(t *testing.T) {
	l := ratelimit.New()
	b := l.Bucket("b", ratelimit.PerDay(1).WithBurst(4000))
	seen := make([][]int, 8)
	var wg sync.WaitGroup
	for i := range seen {
		wg.Go(func() {
			for range 600 {
				if d, _ := l.Take(t.Context(), b.For("k")); d.Allowed {
					seen[i] = append(seen[i], d.Remaining)
				}
			}
		})
	}
	wg.Wait()
	all := slices.Concat(seen...)
	slices.Sort(all)
	assert.Len(t, all, 4000)
	assert.Len(t, slices.Compact(all), 4000)
}

func TestTheDefaultClockWorksInsideSynctest(t *testing.T) {
	madeOutside := ratelimit.New()
	require.True(t, madeOutside.Bucket("used outside", ratelimit.PerSecond(1)).Allow())
	synctest.Test(t, func(t *testing.T) {
		for _, l := range []*ratelimit.Limiter{ratelimit.New(), madeOutside} {
			steady, window := l.Bucket("b", ratelimit.PerMinute(1)), l.Bucket("w", ratelimit.PerMinute(1).FixedWindow())
			time.Sleep(20 * time.Second)
			assert.True(t, steady.Allow() && window.Allow())
			time.Sleep(40*time.Second - 1)
			assert.False(t, steady.Allow() || window.Allow())
			time.Sleep(time.Nanosecond)
			assert.True(t, window.Allow())
			time.Sleep(20*time.Second - 1)
			assert.False(t, steady.Allow())
			time.Sleep(time.Nanosecond)
			assert.True(t, steady.Allow())
			time.Sleep(40 * time.Second)
		}
	})
}

// Nothing outside the package can name an option's parameter, so only New can apply one.
func TestAnOptionCannotBeAppliedToARunningLimiter(t *testing.T) {
	for _, option := range []reflect.Type{reflect.TypeFor[ratelimit.Option](), reflect.TypeFor[ratelimit.BucketOption]()} {
		assert.False(t, token.IsExported(option.In(0).Elem().Name()), option)
	}
}
