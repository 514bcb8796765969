package redisstore_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/redisstore/internal/redistest"
)

// A fleet is several servers with the same batched bucket.
type fleet struct {
	servers []*server
	buckets []*ratelimit.Bucket
	exact   func() int // what the store has left
}

// onFleet runs test in fake time.
func onFleet(t *testing.T, n int, limit ratelimit.Limit, test func(*testing.T, *fleet)) {
	t.Helper()
	inFakeTime(t, func(t *testing.T, connect func() *redisstore.Store) {
		f := new(fleet)
		for range n {
			s := newServer(t, connect(), ratelimit.WithFailClosed())
			f.servers, f.buckets = append(f.servers, s), append(f.buckets, s.Bucket("b", limit, ratelimit.Batched()))
		}
		reader := newServer(t, connect())
		k := reader.Bucket("b", limit).For("k")
		f.exact = func() int {
			time.Sleep(time.Second) // idle servers give their loans back
			return reader.left(k)
		}
		test(t, f)
	})
}

// run makes n calls from 8 goroutines, most of them on the first few servers.
func (f *fleet) run(n int, mark func(ratelimit.Draw) ratelimit.Draw) int {
	var wg sync.WaitGroup
	var passed atomic.Int64
	for g := range 8 {
		wg.Go(func() {
			uneven := rand.NewZipf(rand.New(rand.NewPCG(1, uint64(g))), 1.3, 1, uint64(len(f.servers)-1))
			for range n / 8 {
				i := uneven.Uint64()
				if d, _ := f.servers[i].Take(f.servers[i].t.Context(), mark(f.buckets[i].For("k"))); d.Allowed {
					passed.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return int(passed.Load())
}

func (f *fleet) trips() (n int) {
	for _, s := range f.servers {
		n += s.saw(ratelimit.EventStoreCall)
	}
	return n
}

func plain(d ratelimit.Draw) ratelimit.Draw { return d }

func TestBatchedServersRefuseNothingUnderTheLimitAndLittleGetsPastIt(t *testing.T) {
	const burst = 10_800
	for _, n := range []int{2, 8, 48} {
		t.Run(fmt.Sprint(n, " servers"), func(t *testing.T) {
			onFleet(t, n, slowly(burst), func(t *testing.T, f *fleet) {
				assert.Equal(t, burst, f.run(burst, plain))
				local := burst - f.trips()
				assert.Greater(t, local, burst/3, "many calls need no round trip")
				past := f.run(burst, plain)
				assert.LessOrEqual(t, past, burst/40)
				t.Logf("%d of %d answered locally; %d past the limit", local, burst, past)
			})
		})
	}
}

func TestLittleGetsPastABatchedLimitThatRefills(t *testing.T) {
	const burst = 4000
	for _, n := range []int{2, 8, 48} {
		onFleet(t, n, ratelimit.PerSecond(burst), func(t *testing.T, f *fleet) {
			start, passed := time.Now(), 0
			for range 12 {
				passed += f.run(burst/2, plain)
				time.Sleep(130 * time.Millisecond)
			}
			assert.LessOrEqual(t, float64(passed), burst*(1.025+time.Since(start).Seconds()), n)
		})
	}
}

func TestOneBatchedServerIsExactAndRarelyAsks(t *testing.T) {
	onFleet(t, 1, slowly(10_800), func(t *testing.T, f *fleet) {
		s, k := f.servers[0], f.buckets[0].For("k")
		for i := range 10_800 {
			require.Equal(t, 10_799-i, s.take(k).Remaining)
		}
		assert.Less(t, f.trips(), 10_800/15)
		assert.False(t, s.take(k).Allowed)
	})
}

func TestSettlingSpendsExactlyWhatWasUsed(t *testing.T) {
	onFleet(t, 1, slowly(10_800), func(t *testing.T, f *fleet) {
		for i := range 10 {
			f.buckets[0].Allow("k")
			assert.Equal(t, 10_799-i, f.exact())
		}
		assert.Equal(t, 800, f.run(800, plain))
		assert.Equal(t, 10_800-810, f.exact())
	})
}

func TestAnIdleServerGivesItsLoanBack(t *testing.T) {
	onFleet(t, 2, slowly(10_800), func(t *testing.T, f *fleet) {
		assert.Equal(t, 20, f.servers[0].passing(20, f.buckets[0].For("k")))
		other := f.buckets[1].For("k")
		require.Less(t, f.servers[1].left(other), 10_780)
		time.Sleep(time.Second)
		assert.Equal(t, 10_780, f.servers[1].left(other))
	})
}

func TestASmallBatchedBucketIsExact(t *testing.T) {
	onFleet(t, 8, slowly(100), func(t *testing.T, f *fleet) {
		assert.Equal(t, 100, f.run(400, plain))
	})
}

func TestSheddingInABatchedBucketKeepsTheReserve(t *testing.T) {
	onFleet(t, 8, slowly(8000), func(t *testing.T, f *fleet) {
		shed := f.run(8000, func(d ratelimit.Draw) ratelimit.Draw { return d.ShedBelow(0.2) })
		assert.GreaterOrEqual(t, shed, 6400)
		assert.LessOrEqual(t, shed, 6400+8000/40)
		assert.Equal(t, 8000-shed, f.exact())
	})
	onFleet(t, 1, slowly(8000), func(t *testing.T, one *fleet) {
		assert.Equal(t, 6400, one.servers[0].passing(8000, one.buckets[0].For("k").ShedBelow(0.2)))
		assert.Equal(t, 1600, one.servers[0].passing(8000, one.buckets[0].For("k")))
	})
}

func TestABatchedBucketHolds(t *testing.T) {
	onFleet(t, 1, ratelimit.PerMinute(10_800), func(t *testing.T, f *fleet) {
		s, k := f.servers[0], f.buckets[0].For("k")
		require.NoError(t, s.Charge(t.Context(), k.Cost(10_800)))
		require.False(t, s.take(k.Cost(180)).Allowed)
		d := s.take(k.Cost(180).HoldUpTo(time.Second))
		assert.True(t, d.Allowed)
		assert.Positive(t, d.Held)
	})
}

func TestARefusedChainNeitherSpendsNorLosesALoan(t *testing.T) {
	for name, opts := range map[string][]ratelimit.BucketOption{"exact": nil, "batched": {ratelimit.Batched()}} {
		onFleet(t, 1, slowly(10_800), func(t *testing.T, f *fleet) {
			s, k := f.servers[0], f.buckets[0].For("k")
			other := s.Bucket(name, slowly(1), opts...)
			for i := range 20 {
				once := other.For(fmt.Sprint(i))
				require.NoError(t, s.Charge(t.Context(), once))
				chain := [][]ratelimit.Draw{{k, once}, {once, k}}[i%2]
				assert.Equal(t, 30, s.passing(30, k))
				assert.Zero(t, s.passing(2, chain...))
				assert.Equal(t, 5, s.passing(5, k))
			}
			assert.Equal(t, 10_800-700, f.exact(), name)
		})
	}
}

func TestALoanIsNotSpentAfterHalfASecond(t *testing.T) {
	onFleet(t, 1, slowly(10_800), func(t *testing.T, f *fleet) {
		s, k := f.servers[0], f.buckets[0].For("k")
		s.passing(2, k)
		time.Sleep(500 * time.Millisecond)
		s.take(k)
		assert.Equal(t, 3, f.trips())
	})
}

func TestALoanIsNotSpentUnderALoweredLimit(t *testing.T) {
	inFakeTime(t, func(t *testing.T, connect func() *redisstore.Store) {
		s := newServer(t, connect())
		b := s.Bucket("b", slowly(32_000), ratelimit.Batched())
		require.Equal(t, 100, s.passing(100, b.For("k")))
		require.NoError(t, b.SetLimit(slowly(100)))
		assert.Zero(t, s.passing(5, b.For("k")))
	})
}

func TestNoLoanIsMadeNearEmptyOrNearAThreshold(t *testing.T) {
	for used, share := range map[int]float64{7800: 0, 6200: 0.2} {
		onFleet(t, 1, slowly(8000), func(t *testing.T, f *fleet) {
			s, k := f.servers[0], f.buckets[0].For("k")
			require.NoError(t, s.Charge(t.Context(), k.Cost(used)))
			s.take(k.ShedBelow(share))
			assert.Equal(t, 100, s.passing(100, k))
			assert.Equal(t, 102, f.trips())
		})
	}
}

func TestACallerWhoGivesUpLosesNoLoan(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	s := newServer(t, redisstore.New(srv.Client(), patient))
	k := s.Bucket("b", slowly(10_800), ratelimit.Batched()).For("k")
	s.take(k)
	thaw := srv.Freeze()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := s.Take(ctx, k)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	thaw()
	other := newServer(t, redisstore.New(srv.Client(), patient))
	stored := other.Bucket("b", slowly(10_800)).For("k")
	servertest.Await(t, "the loan to be made", func() bool { return other.left(stored) < 10_798 })
	servertest.Await(t, "and given back", func() bool { return other.left(stored) >= 10_798 })
}

func TestLoansAndLimitsThatDifferNeedOnlyTheScript(t *testing.T) {
	for name, c := range map[string]struct {
		limits [2]ratelimit.Limit
		opts   []ratelimit.BucketOption
	}{
		"loans":           {[2]ratelimit.Limit{slowly(20_000), slowly(20_000)}, []ratelimit.BucketOption{ratelimit.Batched()}},
		"two rates":       {limits: [2]ratelimit.Limit{ratelimit.PerDay(1).WithBurst(20_000), ratelimit.PerDay(2).WithBurst(20_000)}},
		"two bursts":      {limits: [2]ratelimit.Limit{slowly(20_000), slowly(30_000)}},
		"two windows":     {limits: [2]ratelimit.Limit{ratelimit.Per(20_000, 366*24*time.Hour).FixedWindow(), ratelimit.Per(30_000, 366*24*time.Hour).FixedWindow()}},
		"rates and loans": {[2]ratelimit.Limit{slowly(20_000), slowly(30_000)}, []ratelimit.BucketOption{ratelimit.Batched()}},
	} {
		t.Run(name, func(t *testing.T) {
			srv := redistest.Start(t, servertest.Redis)
			var servers []*server
			var draws []ratelimit.Draw
			var updates atomic.Int64
			for i := range 4 {
				s := newServer(t, countUpdates{redisstore.New(srv.Client(), patient), &updates}, ratelimit.WithFailClosed())
				servers, draws = append(servers, s), append(draws, s.Bucket("b", c.limits[i%2], c.opts...).For("k"))
			}
			for i := range 2000 {
				require.True(t, servers[i%4].take(draws[i%4]).Allowed)
			}
			assert.Less(t, updates.Load(), int64(30))
			servertest.Await(t, "any loans to be settled", func() bool { return servers[0].left(draws[0]) == 18_000 })
		})
	}
}

type countUpdates struct {
	*redisstore.Store
	n *atomic.Int64
}

func (s countUpdates) Update(ctx context.Context, keys []string, change func(time.Time, [][]byte) []ratelimit.Write) error {
	s.n.Add(1)
	return s.Store.Update(ctx, keys, change)
}

func TestAFloodOnARefusedKeyHardlyReachesTheStore(t *testing.T) {
	onFleet(t, 2, slowly(1000), func(t *testing.T, f *fleet) {
		s, k := f.servers[0], f.buckets[0].For("k")
		s.take(k.Cost(1000))
		assert.Zero(t, s.passing(20_000, k))
		assert.Less(t, f.trips(), 50)
		assert.InDelta(t, 24*time.Hour, s.take(k).RetryAfter, float64(time.Minute))

		require.NoError(t, f.buckets[0].SetLimit(slowly(1001)))
		assert.Equal(t, 1, s.passing(5, k), "a raise applies at once")
		require.NoError(t, s.Reset(t.Context(), k))
		assert.True(t, s.take(k.Cost(1001)).Allowed, "and so does a reset on this server")

		require.False(t, s.take(k).Allowed)
		require.NoError(t, f.servers[1].Reset(t.Context(), f.buckets[1].For("k")))
		time.Sleep(750 * time.Millisecond)
		assert.True(t, s.take(k).Allowed, "a reset on another server applies")
	})
}
