package redisstore_test

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/redisstore/internal/redistest"
)

// faults take a server out of service, and return what brings it back.
var faults = map[string]func(*redistest.Server) (mend func()){
	"frozen": (*redistest.Server).Freeze,
	"killed": func(srv *redistest.Server) func() {
		srv.Kill()
		return srv.Restart
	},
	"read-only": func(srv *redistest.Server) func() {
		srv.Do("config", "set", "min-replicas-to-write", 1)
		return func() { srv.Do("config", "set", "min-replicas-to-write", 0) }
	},
	"out of memory": func(srv *redistest.Server) func() {
		srv.Do("config", "set", "maxmemory", 1)
		return func() { srv.Do("config", "set", "maxmemory", 0) }
	},
}

func TestThroughAnOutageEachServerLimitsFromItsOwnMemory(t *testing.T) {
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onEachServer(t, func(t *testing.T, program string) {
				srv := redistest.Start(t, program)
				var log bytes.Buffer // each line is written before its event
				s := newServer(t, redisstore.New(srv.Client(), hasty), ratelimit.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
				b := s.Bucket("b", ratelimit.PerDay(10))
				spent, half := b.For("secret-spent"), b.For("secret-half")
				stop := s.load(s.Bucket("busy", ratelimit.PerSecond(1e6)).For("k"))
				s.take(spent.Cost(10), half.Cost(5))

				mend := fault(srv)
				s.sees(20, ratelimit.EventFallback)
				trips := s.saw(ratelimit.EventStoreCall)
				assert.Zero(t, s.passing(20, spent))
				assert.Equal(t, 5, s.passing(20, half))
				assert.Equal(t, 10, s.passing(20, b.For("secret-new")))
				assert.LessOrEqual(t, s.saw(ratelimit.EventStoreCall), trips+4, "later calls do not wait for the store")

				mend()
				s.recovers()
				s.sees(20, ratelimit.EventStoreCall)
				servertest.Await(t, "the news", func() bool { return s.saw(ratelimit.EventStoreUp) > 0 })
				stop()
				assert.Equal(t, 10, s.left(b.For("secret-new")), "what was used meanwhile is not written back")
				assert.Equal(t, []int{1, 1}, []int{s.saw(ratelimit.EventStoreDown), s.saw(ratelimit.EventStoreUp)})
				assert.Equal(t, 2, strings.Count(log.String(), "\n"), log.String())
				assert.NotContains(t, log.String(), "secret")
			})
		})
	}
}

func TestAMasterThatBecomesAReplicaIsAnOutage(t *testing.T) {
	srv, other := redistest.Start(t, servertest.Redis), redistest.Start(t, servertest.Redis)
	s := newServer(t, redisstore.New(srv.Client(), hasty))
	k := s.Bucket("b", ratelimit.PerDay(10)).For("k")
	s.take(k)
	host, port, err := net.SplitHostPort(other.Addr)
	require.NoError(t, err)
	srv.Do("replicaof", host, port)
	assert.Equal(t, 9, s.passing(20, k))
	require.ErrorContains(t, s.store.Outage(), "READONLY")
	srv.Do("replicaof", "no", "one")
	s.recovers()
}

func TestASecondOutageDoesNotHandOutTheSameTokensAgain(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	s := newServer(t, redisstore.New(srv.Client(), hasty))
	k := s.Bucket("b", ratelimit.PerDay(10)).For("k")
	for _, want := range []int{9, 0} {
		assert.True(t, s.take(k).Allowed)
		mend := faults["read-only"](srv)
		assert.Equal(t, want, s.passing(20, k))
		mend()
		s.recovers()
	}
}

func TestAnOutageResumesFromTokensGivenBack(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	s := newServer(t, redisstore.New(srv.Client(), hasty))
	b := s.Bucket("b", ratelimit.PerDay(10).FixedWindow())
	d := s.take(b.For("refunded").Cost(10), b.For("reset").Cost(10))
	require.NoError(t, s.Refund(t.Context(), d, b.For("refunded").Cost(3)))
	require.NoError(t, s.Reset(t.Context(), b.For("reset")))
	faults["read-only"](srv)
	assert.Equal(t, 3, s.passing(20, b.For("refunded")))
	assert.Equal(t, 10, s.passing(20, b.For("reset")))
	require.ErrorIs(t, s.Reset(t.Context(), b.For("reset")), ratelimit.ErrUnavailable)
	assert.Equal(t, 10, s.left(b.For("reset")))
}

func TestAnOutageResumesFromAResetMadeElsewhere(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	a, b := newServer(t, redisstore.New(srv.Client(), hasty)), newServer(t, redisstore.New(srv.Client(), hasty))
	k := a.Bucket("b", ratelimit.PerDay(10)).For("k")
	a.take(k.Cost(10))
	require.NoError(t, b.Reset(t.Context(), b.Bucket("b", ratelimit.PerDay(10)).For("k")))
	a.take(k)
	faults["read-only"](srv)
	assert.Equal(t, 9, a.passing(20, k))
}

func TestAnOutageResumesFromTheLastOfManyRepliesAtOnce(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	s := newServer(t, redisstore.New(srv.Client(), hasty))
	b := s.Bucket("b", ratelimit.PerDay(200))
	var wg sync.WaitGroup
	for range 190 {
		wg.Go(func() { b.Allow("k") })
	}
	wg.Wait()
	faults["read-only"](srv)
	assert.Equal(t, 10, s.passing(200, b.For("k")))
}

func TestTheEndOfAnOutageIsToldWithoutACall(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	s := newServer(t, redisstore.New(srv.Client(), hasty))
	mend := faults["read-only"](srv)
	s.Bucket("b", ratelimit.PerDay(10)).Allow()
	assert.Zero(t, s.saw(ratelimit.EventStoreUp))
	mend()
	servertest.Await(t, "the news", func() bool { return s.saw(ratelimit.EventStoreUp) == 1 })
}

// silent returns a default client whose server accepts and never answers.
func silent(t *testing.T) *redis.Client {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:1", Dialer: func(context.Context, string, string) (net.Conn, error) {
		conn, _ := net.Pipe()
		return conn, nil
	}})
	t.Cleanup(func() {
		_ = client.Close()
		time.Sleep(time.Minute) // fake, for the store's goroutines to end
	})
	return client
}

func TestOneCallWaitsForTheTimeoutAndLaterCallsDoNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, redisstore.New(silent(t)))
		k := s.Bucket("b", ratelimit.PerDay(10)).For("k")
		start := time.Now()
		assert.Equal(t, 10, s.passing(100, k))
		assert.Equal(t, 100*time.Millisecond, time.Since(start))
	})
}

func TestCallersWhoGiveUpEarlyStillRevealAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, redisstore.New(silent(t)))
		k := s.Bucket("b", ratelimit.PerDay(10)).For("k")
		var errs []error
		for range 5 {
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
			_, err := s.Take(ctx, k)
			cancel()
			errs = append(errs, err)
		}
		late := context.DeadlineExceeded
		assert.Equal(t, []error{late, late, late, nil, nil}, errs)
	})
}

func TestTheQueueToASilentStoreIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, redisstore.New(silent(t), hasty))
		draws := slices.Repeat([]ratelimit.Draw{s.Bucket("b", ratelimit.PerDay(10)).For("k")}, 32)
		for range 2000 {
			go func() { _, _ = s.TakeBatch(t.Context(), draws...) }()
		}
		synctest.Wait()
		require.ErrorContains(t, s.store.Outage(), "too many calls are waiting")
		assert.Greater(t, s.saw(ratelimit.EventFallback), 1990, "and those in it are let go at once")
	})
}

func TestFailingClosedAnswers503(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := redisstore.New(silent(t))
		s := newServer(t, store, ratelimit.WithFailClosed())
		b := s.Bucket("b", ratelimit.PerDay(10))
		_, err := s.Take(t.Context(), b.For("k"))
		require.ErrorIs(t, err, ratelimit.ErrUnavailable)
		assert.False(t, b.Allow("k"))
		assert.Equal(t, 2, s.saw(ratelimit.EventFailedClosed))
		assert.True(t, s.Bucket("trial", ratelimit.PerDay(1), ratelimit.Shadow()).Allow("k"), "a shadow bucket refuses nothing")

		w := send(pushAPI(ratelimit.WithStore(store), ratelimit.WithFailClosed(), quiet), http.MethodGet, "")
		assert.Equal(t, http.StatusServiceUnavailable, w.Code)
		assert.Equal(t, "1", w.Header().Get("Retry-After"))
	})
}

func TestACancelledCallIsNotAnOutage(t *testing.T) {
	client := redistest.Start(t, servertest.Redis).Client()
	tap, s := tapped(client), newServer(t, redisstore.New(client, patient))
	k := s.Bucket("b", ratelimit.PerDay(10)).For("k")
	ctx, cancel := context.WithCancel(t.Context())
	tap.gate.Lock()
	result := make(chan error)
	go func() {
		_, err := s.Take(ctx, k)
		result <- err
	}()
	servertest.Await(t, "the call to be sent", func() bool { return tap.trips.Load() > 0 })
	cancel()
	require.ErrorIs(t, <-result, context.Canceled)
	tap.gate.Unlock()
	assert.True(t, s.take(k).Allowed)
	assert.Zero(t, s.saw(ratelimit.EventStoreDown)+s.saw(ratelimit.EventFallback))
}

func TestALostReplyChargesOnce(t *testing.T) {
	var lose atomic.Bool
	nodes, _ := redistest.StartCluster(t, servertest.Redis)
	for name, client := range map[string]redis.UniversalClient{
		"one server": redis.NewClient(&redis.Options{Addr: redistest.Start(t, servertest.Redis).Addr, Dialer: lossy(&lose)}),
		"cluster":    redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].Addr}, Dialer: lossy(&lose)}),
	} {
		defer client.Close()
		s := newServer(t, redisstore.New(client, patient))
		k := s.Bucket("b", ratelimit.PerDay(10)).For("k")
		s.take(k)
		lose.Store(true)
		assert.True(t, s.take(k).Allowed, name)
		assert.Equal(t, 1, s.saw(ratelimit.EventFallback), name)
		s.recovers()
		assert.Equal(t, 8, s.left(k), name)
	}
}

func TestFlushingUnderLoadIsNoOutageAndLosesNoCount(t *testing.T) {
	onEachServer(t, func(t *testing.T, program string) {
		srv := redistest.Start(t, program)
		s := newServer(t, redisstore.New(srv.Client(), patient))
		k := s.Bucket("b", ratelimit.Per(1e6, 366*24*time.Hour).FixedWindow()).For("k")
		stop := s.load(k)
		for range 10 {
			s.sees(10, ratelimit.EventAdmitted)
			srv.Do("script", "flush")
		}
		passed := stop()
		assert.Equal(t, 1_000_000-passed, s.left(k))

		stop = s.load(k)
		srv.Do("flushall")
		s.sees(10, ratelimit.EventAdmitted)
		assert.GreaterOrEqual(t, s.left(k), 1_000_000-stop())
		assert.Zero(t, s.saw(ratelimit.EventFallback))
	})
}

func TestCountsSurviveASentinelFailover(t *testing.T) {
	onEachServer(t, func(t *testing.T, program string) {
		master, replica, client := redistest.StartSentinel(t, program)
		s := newServer(t, redisstore.New(client, hasty))
		b := s.Bucket("b", ratelimit.PerDay(10))
		s.take(b.For("k").Cost(7))
		servertest.Await(t, "the count to reach the replica", func() bool { return replica.Admin.DBSize(t.Context()).Val() == 1 })
		stop := s.load(b.For("busy"))
		master.Kill()
		s.sees(1, ratelimit.EventFallback)
		servertest.Await(t, "the replica to take over", func() bool {
			return strings.Contains(replica.Admin.Info(t.Context(), "replication").Val(), "role:master")
		})
		s.recovers()
		assert.LessOrEqual(t, stop(), 20)

		fresh := newServer(t, redisstore.New(client, patient), ratelimit.WithFailClosed())
		assert.Equal(t, 3, fresh.passing(10, fresh.Bucket("b", ratelimit.PerDay(10)).For("k")))
		assert.Zero(t, s.left(b.For("k")))
	})
}
