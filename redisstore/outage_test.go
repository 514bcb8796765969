package redisstore_test

import (
	"bytes"
	"context"
	"encoding"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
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
	"github.com/ratelimit/ratelimit/reuse"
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
				var log safeBuffer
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
				other := newServer(t, redisstore.New(srv.Client(), patient))
				used := other.Bucket("b", ratelimit.PerDay(10)).For("secret-new")
				servertest.Await(t, "the use to be written back", func() bool { return other.left(used) == 0 })
				assert.Equal(t, []int{1, 1}, []int{s.saw(ratelimit.EventStoreDown), s.saw(ratelimit.EventStoreUp)})
				assert.Equal(t, 1, strings.Count(log.String(), "store is unavailable"), log.String())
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
	require.ErrorContains(t, *s.cause.Load(), "that of a replica")
	srv.Do("replicaof", "no", "one")
	s.recovers()
}

func TestFurtherOutagesDoNotHandOutTheSameTokensAgain(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	s := newServer(t, redisstore.New(srv.Client(), hasty))
	k := s.Bucket("b", ratelimit.PerDay(100)).For("k")
	passed := 0
	for range 3 {
		require.NoError(t, s.Refund(t.Context(), s.take(k), k))
		mend := faults["read-only"](srv)
		require.NoError(t, s.Charge(t.Context(), s.Bucket(fmt.Sprint(rand.Int()), ratelimit.PerDay(1)).For("k")))
		passed += s.passing(200, k)
		mend()
		s.recovers()
	}
	assert.Equal(t, 100, passed)
}

func TestARefundGoesToWhereItsDrawWasCounted(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	s := newServer(t, redisstore.New(srv.Client(), hasty))
	b := s.Bucket("b", slowly(10_000))
	late, early, both := b.For("refunded after"), b.For("drawn before"), b.For("both during")
	before := s.take(late.Cost(5000), early.Cost(5000), both.Cost(5000))

	mend := faults["read-only"](srv)
	during := s.take(late.Cost(4000), both.Cost(4000))
	require.NoError(t, s.Refund(t.Context(), before, early.Cost(1000)))
	require.NoError(t, s.Refund(t.Context(), during, both.Cost(3900)))
	mend()
	s.recovers()
	require.NoError(t, s.Refund(t.Context(), during, late.Cost(3900)))
	assert.Equal(t, []int{4900, 6000, 4900}, []int{s.left(late), s.left(early), s.left(both)})
}

func TestServersSplitAQuotaInAnOutageAndWriteItsUseBack(t *testing.T) {
	t.Parallel()
	srv := redistest.Start(t, servertest.Redis)
	var servers []*server
	var quotas, rates []ratelimit.Draw
	for range 5 {
		s := newServer(t, redisstore.New(srv.Client(), hasty))
		quota := s.Bucket("quota", slowly(1000)).For("k")
		servers, quotas, rates = append(servers, s), append(quotas, quota), append(rates, s.Bucket("rate", ratelimit.PerMinute(20)).For("k"))
		s.take(quota.Cost(100))
	}
	time.Sleep(2 * time.Second) // in which they find each other
	for i, s := range servers {
		assert.Equal(t, 500, s.left(quotas[i]))
	}
	mend := faults["frozen"](srv)
	for i, s := range servers {
		assert.Equal(t, 20, s.passing(25, rates[i]))
		assert.Equal(t, []int{100, 100, 100, 100, 30}[i], s.passing([]int{500, 500, 500, 500, 30}[i], quotas[i]))
	}
	mend()
	reader := newServer(t, redisstore.New(srv.Client(), patient))
	k := reader.Bucket("quota", slowly(1000)).For("k")
	servertest.Await(t, "the use to be written back", func() bool { return reader.left(k) <= 70 })
	assert.Equal(t, 70, reader.left(k))
}

func TestTheLogGivesEachRealCause(t *testing.T) {
	t.Parallel()
	srv := redistest.Start(t, servertest.Redis, "requirepass right")
	srv.Kill()
	client := redis.NewClient(&redis.Options{Addr: srv.Addr, Password: "wrong"})
	defer client.Close()
	var log safeBuffer
	s := newServer(t, redisstore.New(client), ratelimit.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	defer s.load(s.Bucket("b", ratelimit.PerSecond(10)).For("k"))()
	servertest.Await(t, "the first cause", func() bool { return strings.Contains(log.String(), "connection refused") })
	srv.Restart()
	servertest.Await(t, "the second", func() bool { return strings.Contains(log.String(), "check the password") })
	assert.Equal(t, 1, s.saw(ratelimit.EventStoreDown))
}

type safeBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (b *safeBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.Write(p)
}

func (b *safeBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.String()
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

// silent returns a default client whose server lets it connect, and answers no script.
func silent(t *testing.T) *redis.Client {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:1", Dialer: func(context.Context, string, string) (net.Conn, error) {
		conn, server := net.Pipe()
		go func() {
			for command, mute := make([]byte, 1<<20), false; ; {
				n, err := server.Read(command)
				if err != nil {
					return
				}
				if mute = mute || bytes.Contains(command[:n], []byte("ratelimit:")); !mute {
					_, _ = server.Write(bytes.Repeat([]byte("-ERR unknown command\r\n"), bytes.Count(command[:n], []byte("*"))))
				}
			}
		}()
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
		assert.Equal(t, 500*time.Millisecond, time.Since(start))
	})
}

func TestCallersWhoGiveUpEarlyStillRevealAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, redisstore.New(silent(t)))
		k := s.Bucket("b", ratelimit.PerDay(10)).For("k")
		var errs []error
		for range 5 {
			ctx, cancel := context.WithTimeout(t.Context(), 150*time.Millisecond)
			_, err := s.Take(ctx, k)
			cancel()
			errs = append(errs, err)
		}
		late := context.DeadlineExceeded
		assert.Equal(t, []error{late, late, late, nil, nil}, errs)
	})
}

func TestACacheAndALimiterOnOneStoreWaitForOneTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := redisstore.New(silent(t))
		b := newServer(t, store).Bucket("b", ratelimit.PerDay(10))
		cache := reuse.New[bool](0, reuse.WithStore(store, "tickets"), reuse.WithLogger(slog.New(slog.DiscardHandler)))
		start := time.Now()
		allowed, err := cache.Get(t.Context(), reuse.Key{"k"}, func(context.Context) (bool, time.Time, error) {
			return b.Allow("k"), start.Add(time.Hour), nil
		})
		require.NoError(t, err)
		assert.True(t, allowed)
		assert.Equal(t, 500*time.Millisecond, time.Since(start))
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
		assert.Equal(t, 8, s.take(k).Remaining, name)
		assert.False(t, lose.Load(), "a reply was lost")
		assert.Equal(t, 8, s.left(k), name)
		s.neverFellBack()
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
		servertest.Await(t, "the count to reach the replica", func() bool { return len(counts(t, replica)) == 1 })
		stop := s.load(b.For("busy"))
		master.Kill()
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

// backAfter returns how long it takes until a call on s no longer falls back.
func (s *server) backAfter(k ratelimit.Draw) time.Duration {
	s.t.Helper()
	began := time.Now()
	servertest.Await(s.t, "a call that the store decides", func() bool {
		before := s.saw(ratelimit.EventFallback)
		s.take(k)
		return s.saw(ratelimit.EventFallback) == before
	})
	return time.Since(began)
}

// The promise is 1 s. The rest is for a busy test machine, and is well below the client's own 5 s.
const backWithin = 2 * time.Second

func TestOldConnectionsThatHaveGoneSilentCostOneTimeout(t *testing.T) {
	t.Parallel()
	relay := redistest.Start(t, servertest.Redis).Relay(time.Millisecond)
	client := relay.Client("")
	s := newServer(t, redisstore.New(client))
	k := s.Bucket("b", ratelimit.PerMinute(1e6)).For("k")
	s.take(k)
	fillPool(t, client, 6)()
	relay.Silence()
	s.take(k)
	t.Log(s.backAfter(k))
	assert.Equal(t, 200, together(200, func(int) int { return s.passing(1, k) }))
	assert.Equal(t, 1, s.saw(ratelimit.EventStoreDown))
}

func TestAStoreThatAnswersAgainIsSoonBackInUse(t *testing.T) {
	for name, fault := range map[string]func(*redistest.Server, *redistest.Relay) func(){
		"frozen":  func(srv *redistest.Server, _ *redistest.Relay) func() { return srv.Freeze() },
		"cut off": func(_ *redistest.Server, relay *redistest.Relay) func() { return relay.Drop() },
		"killed":  func(srv *redistest.Server, _ *redistest.Relay) func() { return faults["killed"](srv) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv := redistest.Start(t, servertest.Redis)
			relay := srv.Relay(time.Millisecond)
			client := relay.Client("")
			if name == "killed" {
				client = srv.Client()
			}
			s := newServer(t, redisstore.New(client))
			k := s.Bucket("b", ratelimit.PerMinute(1e6)).For("k")
			defer s.load(k)()
			s.sees(100, ratelimit.EventStoreCall)
			mend := fault(srv, relay)
			time.Sleep(3*time.Second + rand.N(2*time.Second)) // long enough to use up the pool
			mend()
			took := s.backAfter(k)
			t.Log(took)
			assert.Less(t, took, backWithin)
		})
	}
}

func TestAClusterThatWasCutOffIsSoonBackInUse(t *testing.T) {
	t.Parallel()
	nodes, _ := redistest.StartCluster(t, servertest.Redis)
	relays := map[string]*redistest.Relay{}
	for _, n := range nodes {
		relays[n.Addr] = n.Relay(time.Millisecond)
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].Addr}, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, relays[addr].Addr())
	}})
	defer client.Close()
	s := newServer(t, redisstore.New(client))
	k := s.Bucket("b", ratelimit.PerMinute(1e6)).For("k")
	defer s.load(k)()
	s.sees(100, ratelimit.EventStoreCall)
	var mends []func()
	for _, relay := range relays {
		mends = append(mends, relay.Drop())
	}
	time.Sleep(1500 * time.Millisecond)
	for _, mend := range mends {
		mend()
	}
	assert.Less(t, s.backAfter(k), backWithin)
}

// A detour fails the calls of the script that decides counts while it is armed, and keeps the first for the test to deliver.
type detour struct {
	tap
	armed atomic.Bool
	kept  atomic.Pointer[[]any]
}

func (d *detour) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() != "evalsha" || cmd.Args()[1] != redisstore.CountSHA || !d.armed.Load() {
			return next(ctx, cmd)
		}
		args := slices.Clone(cmd.Args())
		for i, arg := range args {
			if m, ok := arg.(encoding.BinaryMarshaler); ok { // from then on the store takes the call to be sent
				args[i], _ = m.MarshalBinary()
			}
		}
		d.kept.CompareAndSwap(nil, &args)
		cmd.SetErr(io.EOF)
		return cmd.Err()
	}
}

func TestACallThatReachesRedisAfterItsWriteBackIsNotChargedAgain(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	client, late := srv.Client(), new(detour)
	client.AddHook(late)
	s := newServer(t, redisstore.New(client, hasty))
	k := s.Bucket("b", slowly(10)).For("k")
	s.take(k)
	late.armed.Store(true)
	s.take(k)
	late.armed.Store(false)
	other := newServer(t, redisstore.New(srv.Client(), patient))
	same := other.Bucket("b", slowly(10)).For("k")
	servertest.Await(t, "the write-back", func() bool { return other.left(same) == 8 })
	srv.Do(*late.kept.Load()...)
	assert.Equal(t, 8, other.left(same))
}
