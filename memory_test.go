package ratelimit_test

import (
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// heap returns the bytes that are in use.
func heap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// flood makes one call on each of n new keys, all of which must pass.
func flood(t *testing.T, b *ratelimit.Bucket, n int) {
	t.Helper()
	for i := range n {
		if !b.Allow("flood-" + strconv.Itoa(i)) {
			require.FailNow(t, "a new key was refused")
		}
	}
}

func TestAFloodOfOneOffKeysForgivesNoExhaustedKey(t *testing.T) {
	for _, limit := range []ratelimit.Limit{ratelimit.PerHour(5), ratelimit.PerHour(5).FixedWindow()} {
		forgotten := 0
		g := newRig(t, ratelimit.WithMaxKeys(1000), ratelimit.WithObserver(func(e ratelimit.Event) { forgotten += e.Keys }))
		b := g.Bucket("b", limit)
		// The exhausted keys fill most of the table, and would be full sooner than the rest.
		overrides := map[string]ratelimit.Limit{}
		for i := range 900 {
			overrides[strconv.Itoa(i)] = ratelimit.PerSecond(5 + i%7)
		}
		require.NoError(t, b.SetOverrides(overrides))
		for key, limit := range overrides {
			g.take(b.For(key).Cost(limit.Burst()))
		}

		flood(t, b, 20_000)
		for key := range overrides {
			require.False(t, b.Allow(key))
		}
		assert.LessOrEqual(t, b.Len(), 1000)
		assert.Equal(t, 20_900, b.Len()+forgotten)
		assert.Equal(t, 1, g.log.lines())
		assert.Contains(t, g.log.String(), "WithMaxKeys")
	}
}

func TestTheKeysNearestToFullAreForgottenFirst(t *testing.T) {
	g := newRig(t, ratelimit.WithMaxKeys(200))
	b := g.Bucket("b", ratelimit.PerHour(1000))
	for i := range 201 {
		g.take(b.For(strconv.Itoa(i)).Cost(i + 1))
	}
	gone := 201 - b.Len()
	require.Positive(t, gone)
	for i := range 201 {
		assert.Equal(t, i < gone, g.left(b.For(strconv.Itoa(i))) == 1000, i)
	}
}

func TestANewKeyIsAdmittedWhenEveryKeyIsExhausted(t *testing.T) {
	for _, bound := range []int{1, 2, 7, 5000} {
		b := newRig(t, ratelimit.WithMaxKeys(bound)).Bucket("b", ratelimit.PerHour(1))
		flood(t, b, 3*bound+10)
		assert.LessOrEqual(t, b.Len(), bound)
		assert.False(t, b.Allow("flood-"+strconv.Itoa(3*bound+9)))
	}
}

func TestFullKeysMakeRoomBeforeAnyIsForgotten(t *testing.T) {
	g := newRig(t, ratelimit.WithMaxKeys(100))
	b := g.Bucket("b", ratelimit.PerSecond(1))
	for round := range 20 {
		for i := range 90 {
			require.True(t, b.Allow(strconv.Itoa(round), strconv.Itoa(i)))
		}
		g.clock.Add(time.Second)
	}
	assert.Empty(t, g.log.String())
}

func TestAKeyOverALoweredLimitIsKeptUntilItIsFullUnderTheNewOne(t *testing.T) {
	g := newRig(t, ratelimit.WithMaxKeys(100))
	b := g.Bucket("b", ratelimit.PerMinute(1000))
	g.take(b.For("k").Cost(1000))
	require.NoError(t, b.SetLimit(ratelimit.PerHour(100)))
	require.False(t, b.Allow("k"))
	for range 3 { // past the minute in which the old limit would have filled it
		g.clock.Add(30 * time.Second)
		flood(t, b, 500)
	}
	assert.Equal(t, 1, g.left(b.For("k")))
}

func TestTenMillionKeysStayUnder64MBAndMemoryFallsBack(t *testing.T) {
	keys := 10_000_000
	if raceEnabled {
		keys = 1_500_000 // still past the bound
	}
	c := &handClock{noon}
	g := newRig(t, ratelimit.WithClock(c))
	b := g.Bucket("b", ratelimit.PerHour(5))
	before := heap()
	for i := range 1000 {
		g.take(b.For(strconv.Itoa(i)).Cost(5))
	}
	flood(t, b, keys)
	full := heap() - before
	assert.Less(t, full, int64(64<<20))
	for i := range 1000 {
		require.False(t, b.Allow(strconv.Itoa(i)))
	}

	c.now = c.now.Add(time.Hour)
	for range 20_000 {
		b.Allow("one ordinary key")
	}
	after := heap() - before
	assert.Less(t, after, int64(1<<20))
	assert.Equal(t, 1, b.Len())
	t.Logf("%d keys: %.1f MB, then %.2f MB", keys, float64(full)/1e6, float64(after)/1e6)
}

func TestMemoryHoldsNoKeysAndNoOldLimits(t *testing.T) {
	g := newRig(t)
	before := heap()
	buckets := []*ratelimit.Bucket{g.Bucket("a", ratelimit.PerHour(5)), g.Bucket("b", ratelimit.PerHour(5))}
	for i := range 200 {
		buckets[0].Allow(strings.Repeat("x", 100_000) + strconv.Itoa(i))
	}
	for i := range 50_000 {
		require.NoError(t, buckets[1].SetLimit(ratelimit.PerHour(i+1)))
		buckets[1].Allow("k")
	}
	assert.Less(t, heap()-before, int64(100<<10))
	runtime.KeepAlive(buckets)
}

func TestTenThousandBucketsOfOneKeyTakeAbout15MB(t *testing.T) {
	g := newRig(t)
	before := heap()
	for i := range 10_000 {
		g.Bucket(strconv.Itoa(i), ratelimit.PerHour(5)).Allow("k")
	}
	used := heap() - before
	assert.Less(t, used, int64(16e6))
	t.Logf("%.1f MB", float64(used)/1e6)
	runtime.KeepAlive(g)
}

func TestInputPastALimitCostsLittleMemory(t *testing.T) {
	a := newAPI(t)
	post := func(body string) func() {
		r := request("POST /", body, "Key: k")
		r.ContentLength = -1
		return func() { serve(a.Enforcer.Handler(ok), r) }
	}
	forwarded, proxied := from("10.0.0.1:1", "X-Forwarded-For: "+strings.Repeat("10.0.0.2,", 1<<17)), ratelimit.New(trusting)
	draws := slices.Repeat([]ratelimit.Draw{a.Send.For("k")}, 1_000_000)
	for name, c := range map[string]struct {
		call func()
		most uint64
	}{
		"a body of 64 MiB":            {post(strings.Repeat(" ", 64<<20)), 5 << 20},
		"1 MB of nesting":             {post(`{"tag":` + strings.Repeat(`{"a":`, 200_000)), 16 << 20},
		"100,000 segments":            {post(segments(100_000)), 5 << 20},
		"a forwarding header of 1 MB": {func() { proxied.ClientIP(forwarded) }, 64 << 10},
		"a batch of a million":        {func() { _, _ = a.TakeBatch(t.Context(), draws...) }, 64 << 10},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		c.call()
		runtime.ReadMemStats(&after)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, c.most, name)
	}
}

func TestAtTheBoundLockedKeysAreForgottenLast(t *testing.T) {
	g := newRig(t, ratelimit.WithMaxKeys(1000))
	b := g.Bucket("b", ratelimit.PerSecond(1), ratelimit.Lockout(time.Minute, 24*time.Hour))
	breach := func(prefix string, keys int) {
		for i := range keys {
			b.Allow(prefix + strconv.Itoa(i))
			require.False(t, b.Allow(prefix+strconv.Itoa(i)))
		}
	}
	breach("earlier-", 900)
	g.clock.Add(2 * time.Minute)
	breach("locked-", 900)
	flood(t, b, 20_000)
	for i := range 900 {
		require.Equal(t, ratelimit.LockedOut, g.take(b.For("locked-"+strconv.Itoa(i))).Reason)
	}
}
