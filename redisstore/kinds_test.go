package redisstore_test

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/benbjohnson/clock"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/redisstore/internal/redistest"
)

// This file tests calendars, sliding windows, places and lockouts on Redis.

const day = 24 * time.Hour

// lately is an anchor whose windows do not end during a test.
var lately = time.Now().Add(-time.Hour)

// onEachLayout runs test on one Redis and on a Cluster, as a user with the least that the manual permits.
func onEachLayout(t *testing.T, test func(t *testing.T, connect func() redis.UniversalClient)) {
	t.Helper()
	const least = "user limiter on >secret ~ratelimit:* +evalsha +eval +time +mget +set"
	for _, name := range []string{"one server", "cluster"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			opts := redis.UniversalOptions{Username: "limiter", Password: "secret", IsClusterMode: name == "cluster"}
			if opts.IsClusterMode {
				nodes, _ := redistest.StartCluster(t, servertest.Redis, least+" +cluster|slots +asking")
				opts.Addrs = []string{nodes[0].Addr}
			} else {
				opts.Addrs = []string{redistest.Start(t, servertest.Valkey, least).Addr}
			}
			test(t, func() redis.UniversalClient {
				client := redis.NewUniversalClient(new(opts))
				t.Cleanup(func() { _ = client.Close() })
				return client
			})
		})
	}
}

func TestEachKindOfLimitWithTheLeastPermissions(t *testing.T) {
	onEachLayout(t, func(t *testing.T, connect func() redis.UniversalClient) {
		t.Run("round trips", func(t *testing.T) { testRoundTrips(t, connect()) })
		t.Run("a chain over many nodes", func(t *testing.T) { testAChainOfAllKinds(t, connect) })
		t.Run("contention for places", func(t *testing.T) { testContentionForPlaces(t, connect) })
		t.Run("contention for a sliding window", func(t *testing.T) { testContentionForASlidingWindow(t, connect) })
	})
}

func testRoundTrips(t *testing.T, client redis.UniversalClient) {
	tap := tapped(client)
	s := newServer(t, redisstore.New(client, patient), ratelimit.WithFailClosed()) // so it does not list itself in the store
	zone, err := time.LoadLocation("Asia/Kathmandu")
	require.NoError(t, err)
	second, daily, monthly := s.Bucket("second", ratelimit.PerSecond(1)), s.Bucket("day", ratelimit.PerDay(1)), s.Bucket("month", ratelimit.PerMonth(1))
	plan := func(perMonth int, since time.Time) []ratelimit.Draw {
		return []ratelimit.Draw{
			second.For("acme").Under(ratelimit.PerSecond(100)),
			daily.For("acme").Under(ratelimit.PerDay(100).From(lately).In(zone)),
			monthly.For("acme").Under(ratelimit.PerMonth(perMonth).From(since).In(zone)),
		}
	}
	takes := func(trips int, allowed bool, what string, draws ...ratelimit.Draw) ratelimit.Decision {
		t.Helper()
		tap.all.Store(0)
		d := s.take(draws...)
		assert.Equal(t, allowed, d.Allowed, what)
		assert.EqualValues(t, trips, tap.all.Swap(0), what)
		return d
	}
	s.take(second.For("other"))

	takes(1, true, "a plan's first call", plan(2, lately)...)
	takes(1, true, "its next", plan(2, lately)...)
	takes(1, false, "a refusal", plan(2, lately)...)
	takes(3, true, "the first call after an upgrade", plan(50, lately)...)
	assert.Equal(t, 4, takes(1, true, "the next", plan(50, lately)...).Quotas()[2].Used)
	takes(3, true, "the first call under a new anchor", plan(50, lately.Add(-day))...)
	assert.Equal(t, 6, takes(3, true, "each one until the old window ends", plan(50, lately.Add(-day))...).Quotas()[2].Used)

	lowered := monthly.For("lowered").Under(ratelimit.PerMonth(2).From(lately))
	takes(1, true, "a call before a downgrade", lowered.Under(ratelimit.PerMonth(9).From(lately)).Cost(5))
	takes(3, false, "the first call after it", lowered)
	takes(2, false, "the next, as the key has used more than its new limit", lowered)

	sliding := s.Bucket("sliding", ratelimit.PerDay(1).SlidingWindow()).For("acme")
	takes(2, true, "a sliding window", sliding)
	takes(1, false, "its refusal", sliding)

	guarded := s.Bucket("guarded", slowly(1), ratelimit.Lockout(day, day)).For("acme")
	takes(2, true, "a bucket with a lockout", guarded)
	takes(2, false, "a breach", guarded)
	takes(1, false, "a call during the lockout", guarded)

	place := s.Bucket("place", ratelimit.AtOnce(1)).For("acme")
	d := takes(2, true, "taking a place", place)
	takes(1, false, "finding none", place)
	require.NoError(t, s.Release(t.Context(), d))
	assert.EqualValues(t, 2, tap.all.Load(), "freeing it")
}

func testAChainOfAllKinds(t *testing.T, connect func() redis.UniversalClient) {
	var servers [2]*server
	var chains [2][]ratelimit.Draw
	for i := range servers {
		s := newServer(t, redisstore.New(connect(), patient))
		servers[i], chains[i] = s, []ratelimit.Draw{
			s.Bucket("streams", ratelimit.AtOnce(5)).For("1"),
			s.Bucket("recent", ratelimit.PerDay(7).SlidingWindow()).For("2"),
			s.Bucket("plan", ratelimit.PerMonth(9).From(lately)).For("3"),
			s.Bucket("guesses", slowly(2), ratelimit.Lockout(30*day, 90*day)).For("4"),
		}
	}
	left := func() (all []int) {
		for _, draw := range chains[0] {
			all = append(all, servers[0].left(draw))
		}
		return all
	}
	first, second := servers[0].take(chains[0]...), servers[1].take(chains[1]...)
	assert.Equal(t, ratelimit.Exhausted, servers[0].take(chains[0]...).Reason)
	locked := servers[1].take(chains[1]...)
	assert.Equal(t, ratelimit.LockedOut, locked.Reason)
	assert.InDelta(t, 30*day, locked.RetryAfter, float64(time.Hour))
	assert.Equal(t, []int{3, 5, 7, 0}, left())

	require.NoError(t, servers[0].Release(t.Context(), first))
	require.NoError(t, servers[1].Refund(t.Context(), second, chains[1][:3]...))
	require.NoError(t, servers[1].Reset(t.Context(), chains[1][3]))
	assert.Equal(t, []int{5, 6, 8, 2}, left())
	servers[0].neverFellBack()
	servers[1].neverFellBack()
}

func TestACalendarsWindowEndsByTheClockOfRedis(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	edge := time.Date(2027, time.February, 28, 9, 30, 0, 0, time.UTC)
	limit := ratelimit.PerMonth(2).From(time.Date(2027, time.January, 31, 9, 30, 0, 0, time.UTC))
	for _, wrongBy := range []time.Duration{-40 * day, -time.Second, 0, time.Second, 40 * day} {
		srv.Do("flushall")
		store, own := clock.NewMock(), clock.NewMock()
		store.Set(edge.Add(-time.Microsecond))
		own.Set(edge.Add(wrongBy)) // and it stands still
		s := newServer(t, redisstore.NewOnTestClock(srv.Client(), store.Now, patient), ratelimit.WithClock(own), ratelimit.WithFailClosed())
		k := s.Bucket("b", limit).For("k")
		assert.Equal(t, 2, s.passing(2, k), wrongBy)
		assert.Equal(t, time.Microsecond, s.take(k).RetryAfter, wrongBy)
		store.Set(edge)
		assert.Equal(t, 2, s.passing(2, k), wrongBy)
		assert.Equal(t, 31*day, s.take(k).RetryAfter, wrongBy)
	}
}

func TestAWriteBackIsLeftOutIfItsWindowHasEndedByTheClockOfRedis(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	edge := time.Date(2027, time.February, 1, 0, 0, 0, 0, time.UTC)
	store, own := clock.NewMock(), clock.NewMock()
	s := newServer(t, redisstore.NewOnTestClock(srv.Client(), store.Now, patient), ratelimit.WithClock(own))
	month, fixed := s.Bucket("month", ratelimit.PerMonth(10)), s.Bucket("day", ratelimit.PerDay(10).FixedWindow())
	for backAt, left := range map[time.Time]int{edge.Add(-time.Microsecond): 6, edge: 10} {
		store.Set(edge.Add(-time.Second))
		chain := []ratelimit.Draw{month.For(backAt.String()), fixed.For(backAt.String())}
		s.take(chain...)
		srv.Do("config", "set", "min-replicas-to-write", 1)
		assert.Equal(t, 3, s.passing(3, chain...))
		store.Set(backAt)
		srv.Do("config", "set", "min-replicas-to-write", 0)
		s.recovers()
		d, err := s.Peek(t.Context(), chain...)
		require.NoError(t, err)
		assert.Equal(t, []int{left, left}, []int{d.Quotas()[0].Remaining, d.Quotas()[1].Remaining})
	}
	assert.Equal(t, 2, s.saw(ratelimit.EventStoreDown))
}

func TestTheNameLengthAndLifeOfEachKindOfValue(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	daily, opened := ratelimit.PerDay(10).From(lately), lately.Truncate(time.Second)
	places := ratelimit.AtOnce(10)
	charge := func(s *server, k ratelimit.Draw) error { return s.Charge(t.Context(), k.Cost(25)) }
	moveAnchor := func(s *server, k ratelimit.Draw) error {
		return s.Charge(t.Context(), k.Under(daily.From(lately.Add(-time.Hour))))
	}
	reset := func(s *server, k ratelimit.Draw) error { return s.Reset(t.Context(), k) }
	breach := func(s *server, k ratelimit.Draw) error { s.take(k); return nil }
	lockout := []ratelimit.BucketOption{ratelimit.Lockout(time.Hour, day)}

	for name, c := range map[string]struct {
		limit  ratelimit.Limit
		opts   []ratelimit.BucketOption
		then   func(*server, ratelimit.Draw) error // follows one call
		owner  string
		length int
		life   time.Duration // for a calendar, from the start of its window
	}{
		"a calendar":             {limit: daily, owner: ":b", length: 56, life: day},
		"one in debt":            {limit: daily, then: charge, owner: ":b", length: 56, life: day + 2*2*day}, // a tick for each further window
		"one with a new anchor":  {limit: daily, then: moveAnchor, owner: ":b", length: 80, life: day},
		"a sliding window":       {limit: ratelimit.PerHour(10).SlidingWindow(), owner: "~:b", length: 9 + 5 + 1, life: time.Hour},
		"a place":                {limit: places, owner: "=:b", length: 9 + 24, life: 25 * time.Second},
		"places that were reset": {limit: places, then: reset, owner: "=:b", length: 9, life: 25 * time.Second},
		"a lockout":              {limit: slowly(1), opts: lockout, then: breach, owner: "^:b", length: 9 + 5 + 1, life: time.Hour + day},
	} {
		s := newServer(t, redisstore.New(srv.Client(), patient, redisstore.WithPrefix(name+":")), ratelimit.WithFailClosed())
		k, began := s.Bucket("b", c.limit, c.opts...).For("acme", "tv"), time.Now()
		d := s.take(k)
		if c.then != nil {
			require.NoError(t, c.then(s, k), name)
		}
		key := name + ":v1:{87e5}" + c.owner + ":5ca2bc5f8250f26e3517a2e0ec80d0e3"
		assert.Len(t, srv.Admin.Keys(t.Context(), name+":*}[^#]*").Val(), 1+len(c.opts), name)
		assert.Len(t, srv.Admin.Get(t.Context(), key).Val(), c.length, name)
		expires := time.UnixMilli(srv.Admin.PExpireTime(t.Context(), key).Val().Milliseconds())
		from, took := began, time.Since(began)
		if c.limit == daily {
			from = opened
		}
		assert.WithinRange(t, expires, from.Add(c.life+999*time.Millisecond), from.Add(c.life+2*time.Second+took), name)
		require.NoError(t, s.Release(t.Context(), d))
	}
}

func TestAValueOfANewKindThatMakesNoSenseCountsAsNone(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	s := newServer(t, redisstore.New(srv.Client(), patient), ratelimit.WithFailClosed())
	const head = "\x01\x00\x00\x00\x00\x00\x00\x00\x00"
	for _, b := range []*ratelimit.Bucket{
		s.Bucket("calendar", ratelimit.PerMonth(2).From(lately)),
		s.Bucket("sliding", ratelimit.PerDay(2).SlidingWindow()),
		s.Bucket("places", ratelimit.AtOnce(2)),
		s.Bucket("lockout", slowly(2), ratelimit.Lockout(day, day)),
	} {
		srv.Do("flushall")
		k := b.For("k")
		s.passing(3, k)
		keys := counts(t, srv)
		require.NotEmpty(t, keys)
		spoil := func(what string, write func(key string)) {
			require.NoError(t, s.Reset(t.Context(), k))
			for _, key := range keys {
				write(key)
			}
			assert.Equal(t, 2, s.passing(3, k), "%s: %s", b.Name(), what)
		}
		spoil("a list", func(key string) { // in one step, as a renewal may be writing the key
			srv.Do("eval", "redis.call('del', KEYS[1]) return redis.call('lpush', KEYS[1], 'x')", "1", key)
		})
		for _, start := range []string{"", head} {
			for _, size := range []int{0, 2, 24, 47, 56, 80, 4800} {
				for _, fill := range []string{"\x00", "\x01", "x", "\xff"} {
					value := start + strings.Repeat(fill, size)
					spoil(value[:min(len(value), 60)], func(key string) { srv.Do("set", key, value) })
				}
			}
		}
		require.NoError(t, s.Reset(t.Context(), k))
	}
}
