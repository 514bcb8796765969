package redisstore_test

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/redisstore/internal/redistest"
)

// Nothing in this file is an outage. Every store and client has its default settings.

// together calls do from n goroutines at once, and returns the sum of the results.
func together(n int, do func(i int) int) int {
	var wg sync.WaitGroup
	var sum atomic.Int64
	for i := range n {
		wg.Go(func() { sum.Add(int64(do(i))) })
	}
	wg.Wait()
	return int(sum.Load())
}

// staysExact has five servers ask for about twice a quota, over a second, while trouble runs.
func staysExact(t *testing.T, connect func() *redis.Client, trouble func()) {
	t.Helper()
	const quota = 1000
	var servers []*server
	var buckets []*ratelimit.Bucket
	for range 5 {
		s := newServer(t, redisstore.New(connect()))
		servers, buckets = append(servers, s), append(buckets, s.Bucket("b", slowly(quota)))
	}
	var troubled sync.WaitGroup
	defer troubled.Wait()
	troubled.Go(func() {
		time.Sleep(200 * time.Millisecond)
		trouble()
	})
	passed := together(2*quota, func(i int) int {
		time.Sleep(time.Duration(i) * time.Second / (2 * quota))
		return servers[i%5].passing(1, buckets[i%5].For("k"))
	})
	assert.Equal(t, quota, passed)
	for _, s := range servers {
		s.neverFellBack()
	}
}

func TestAFarStoreIsExact(t *testing.T) {
	for _, latency := range []time.Duration{60 * time.Millisecond, 120 * time.Millisecond} {
		relay := redistest.Start(t, servertest.Redis).Relay(latency)
		staysExact(t, func() *redis.Client { return relay.Client("") }, func() {})
	}
}

func TestAStallIsWaitedOut(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	staysExact(t, srv.Client, func() {
		defer srv.Freeze()()
		time.Sleep(150 * time.Millisecond)
	})
}

func TestAStallIsWaitedOutWhateverTheClientsOwnTimeouts(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	staysExact(t, func() *redis.Client { return srv.Client().WithTimeout(20 * time.Millisecond) }, func() {
		defer srv.Freeze()()
		time.Sleep(150 * time.Millisecond)
	})
}

func TestAProcessThatIsShortOfCPUDoesNotBlameTheStore(t *testing.T) {
	staysExact(t, redistest.Start(t, servertest.Redis).Client, func() {
		together(8*runtime.GOMAXPROCS(0), func(int) (spins int) {
			for began := time.Now(); time.Since(began) < 1500*time.Millisecond; {
				spins++
			}
			return spins
		})
	})
}

func TestAProcessThatWasPausedDoesNotBlameTheStore(t *testing.T) {
	relay := redistest.Start(t, servertest.Redis).Relay(20 * time.Millisecond)
	staysExact(t, func() *redis.Client { return relay.Client("") }, func() {
		// Another process does this, so that it can also end the pause.
		pause := exec.Command("sh", "-c", `kill -STOP $1; sleep 0.9; kill -CONT $1`, "sh", strconv.Itoa(os.Getpid()))
		assert.NoError(t, pause.Run())
	})
}

func TestOrdinaryBatchesAreNoOutage(t *testing.T) {
	relay := redistest.Start(t, servertest.Redis).Relay(5 * time.Millisecond)
	const limit = 10_800
	passed := together(3, func(int) int {
		s := newServer(t, redisstore.New(relay.Client("")))
		defer s.neverFellBack()
		batch := slices.Repeat([]ratelimit.Draw{s.Bucket("playback", slowly(limit)).For("acme")}, 100)
		return together(100, func(int) int {
			decisions, _ := s.TakeBatch(t.Context(), batch...) // the observer sees an error
			return len(slices.DeleteFunc(decisions, func(d ratelimit.Decision) bool { return !d.Allowed }))
		})
	})
	assert.Equal(t, limit, passed)
}

func TestOneTenantsFloodFailsNoCallOfAnother(t *testing.T) {
	s := newServer(t, redisstore.New(redistest.Start(t, servertest.Redis).Client()), ratelimit.WithFailClosed())
	b := s.Bucket("audience", ratelimit.PerSecond(1e6))
	ctx, stop := context.WithCancel(t.Context())
	var flood sync.WaitGroup
	defer flood.Wait()
	defer stop()
	for caller := range 1000 {
		var draws []ratelimit.Draw
		for segment := range 100 {
			draws = append(draws, b.For("flooder", strconv.Itoa(caller*100+segment)))
		}
		flood.Go(func() {
			for ctx.Err() == nil {
				_, _ = s.Take(ctx, draws...)
			}
		})
	}
	s.sees(10_000, ratelimit.EventAdmitted)
	before := s.saw(ratelimit.EventAdmitted)
	assert.Equal(t, 20, s.passing(20, b.For("neighbour", "all")))
	assert.Less(t, s.saw(ratelimit.EventAdmitted)-before, 20*100_000/4, "the neighbour does not wait behind the whole flood")
	assert.Zero(t, s.saw(ratelimit.EventStoreDown))
}

func TestANewServerWaitsForItsConnection(t *testing.T) {
	for _, latency := range []time.Duration{20 * time.Millisecond, 120 * time.Millisecond} {
		srv := redistest.Start(t, servertest.Redis, "requirepass secret")
		relay := srv.TLSRelay(latency)
		for _, want := range []int{10, 0} {
			s := newServer(t, redisstore.New(relay.Client("secret")))
			k := s.Bucket("b", ratelimit.PerDay(10)).For("k")
			assert.Equal(t, want, together(20, func(int) int { return s.passing(1, k) }))
			s.neverFellBack()
		}
	}
}

// fillPool leaves n idle connections in the client's pool.
func fillPool(t *testing.T, client *redis.Client, n int) (release func()) {
	t.Helper()
	conns := make([]*redis.Conn, n)
	for i := range conns {
		conns[i] = client.Conn()
		require.NoError(t, conns[i].Ping(t.Context()).Err())
	}
	return func() {
		for _, conn := range conns {
			_ = conn.Close()
		}
	}
}

func TestOldConnectionsThatAreClosedOrResetCostNothing(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	for name, spoil := range map[string]func(*redistest.Relay){"closed": (*redistest.Relay).CloseAll, "reset": (*redistest.Relay).ResetOnUse} {
		for kind, relay := range map[string]*redistest.Relay{"plain": srv.Relay(2 * time.Millisecond), "TLS": srv.TLSRelay(2 * time.Millisecond)} {
			client := relay.Client("")
			s := newServer(t, redisstore.New(client))
			k := s.Bucket(name+kind, ratelimit.PerDay(10)).For("k")
			for left := 9; left > 6; left-- {
				assert.Equal(t, left, s.take(k).Remaining)
				servertest.Await(t, "the pool to be idle", func() bool { return client.PoolStats().IdleConns == client.PoolStats().TotalConns })
				fillPool(t, client, 10)()
				spoil(relay)
				assert.Equal(t, left, s.left(k))
				relay.CloseAll()
			}
			s.neverFellBack()
		}
	}
}

func TestCallsWaitWhileTheApplicationHasThePool(t *testing.T) {
	client := redistest.Start(t, servertest.Redis).Client()
	s := newServer(t, redisstore.New(client))
	k := s.Bucket("b", ratelimit.PerDay(10)).For("k")
	s.take(k)
	time.AfterFunc(800*time.Millisecond, fillPool(t, client, client.Options().PoolSize))
	assert.Equal(t, 9, s.passing(20, k))
	s.neverFellBack()
}

func TestARareChangeGetsItsTurnOnABusyKey(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	const burst = 36_000
	var stops []func() int
	for range 3 {
		s := newServer(t, redisstore.New(srv.Client()))
		stops = append(stops, s.load(s.Bucket("b", slowly(burst)).For("k")))
		defer s.neverFellBack()
	}
	far := newServer(t, redisstore.New(srv.Relay(20*time.Millisecond).Client("")))
	k := far.Bucket("b", slowly(burst+1)).For("k") // each of its calls changes the key's limit
	passed := far.passing(10, k)
	for _, stop := range stops {
		passed += stop()
	}
	assert.Equal(t, burst+1-passed, far.left(k))
	far.neverFellBack()
}

func TestAnIdleLimiterRunsNoGoroutine(t *testing.T) {
	inFakeTime(t, func(t *testing.T, connect func() *redisstore.Store) {
		s := newServer(t, connect())
		s.passing(50, s.Bucket("quota", ratelimit.PerDay(10)).For("k"))
		s.passing(50, s.Bucket("batched", ratelimit.PerMinute(10_800), ratelimit.Batched()).For("k"))
		time.Sleep(time.Second)
		stacks := make([]byte, 1<<20)
		assert.NotRegexp(t, `ratelimit/internal/(link|fleet)`, string(stacks[:runtime.Stack(stacks, true)]))
	})
}
