package redisstore_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/redisstore/internal/redistest"
)

var (
	// patient keeps a busy test machine from passing for an outage.
	patient = redisstore.WithTimeout(time.Minute)

	// hasty does too, for tests that wait for the timeout.
	hasty = redisstore.WithTimeout(time.Second)

	quiet = ratelimit.WithLogger(slog.New(slog.DiscardHandler))
)

func onEachServer(t *testing.T, test func(t *testing.T, program string)) {
	t.Helper()
	for _, program := range []string{servertest.Redis, servertest.Valkey} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			test(t, program)
		})
	}
}

// A server is a limiter on a store of its own, and what its observer has seen.
type server struct {
	*ratelimit.Limiter
	t      *testing.T
	cause  atomic.Pointer[error] // of the last outage
	events [ratelimit.EventNearLimit + 1]atomic.Int64
}

func newServer(t *testing.T, store ratelimit.Store, opts ...ratelimit.Option) *server {
	t.Helper()
	s := &server{t: t}
	count := ratelimit.WithObserver(func(e ratelimit.Event) {
		if e.Kind == ratelimit.EventStoreDown {
			s.cause.Store(&e.Err)
		}
		s.events[e.Kind].Add(1)
	})
	s.Limiter = ratelimit.New(append([]ratelimit.Option{ratelimit.WithStore(store), quiet, count}, opts...)...)
	return s
}

func (s *server) saw(kind ratelimit.EventKind) int { return int(s.events[kind].Load()) }

func (s *server) take(draws ...ratelimit.Draw) ratelimit.Decision {
	s.t.Helper()
	d, err := s.Take(s.t.Context(), draws...)
	require.NoError(s.t, err)
	return d
}

// passing returns how many of n calls pass.
func (s *server) passing(n int, draws ...ratelimit.Draw) (passed int) {
	s.t.Helper()
	for range n {
		if s.take(draws...).Allowed {
			passed++
		}
	}
	return passed
}

func (s *server) left(draw ratelimit.Draw) int {
	s.t.Helper()
	d, err := s.Peek(s.t.Context(), draw)
	require.NoError(s.t, err)
	return d.Remaining
}

// recovers waits until the store has found by itself that the outage is over.
func (s *server) recovers() {
	s.t.Helper()
	servertest.Await(s.t, "the outage to end", func() bool { return s.saw(ratelimit.EventStoreUp) == s.saw(ratelimit.EventStoreDown) })
}

// neverFellBack checks that the store has decided every call.
func (s *server) neverFellBack() {
	s.t.Helper()
	if cause := s.cause.Load(); cause != nil {
		require.NoError(s.t, *cause, "an outage")
	}
	require.Zero(s.t, s.saw(ratelimit.EventFallback)+s.saw(ratelimit.EventFailedClosed))
}

// slowly returns a limit that refills too slowly to matter in a test.
func slowly(burst int) ratelimit.Limit { return ratelimit.PerDay(1).WithBurst(burst) }

// counts returns the keys of counts and reused values, without the library's own.
func counts(t *testing.T, srv *redistest.Server) []string {
	t.Helper()
	return slices.DeleteFunc(srv.Admin.Keys(t.Context(), "*").Val(), func(key string) bool { return strings.Contains(key, "}#") })
}

// inFakeTime runs test in a bubble, where connect makes stores on a real Redis that keep to the fake time.
func inFakeTime(t *testing.T, test func(t *testing.T, connect func() *redisstore.Store)) {
	t.Helper()
	srv := redistest.Start(t, servertest.Redis)
	synctest.Test(t, func(t *testing.T) {
		test(t, func() *redisstore.Store {
			client := redis.NewClient(&redis.Options{Addr: srv.Addr})
			t.Cleanup(func() {
				time.Sleep(time.Minute) // for the store's goroutines to end
				_ = client.Close()
			})
			return redisstore.NewOnTestClock(client, time.Now)
		})
	})
}

// load draws from several goroutines until stop is called, which returns how
// many calls passed. No call may fail.
func (s *server) load(draws ...ratelimit.Draw) (stop func() int) {
	var wg sync.WaitGroup
	var passed, failed atomic.Int64
	var done atomic.Bool
	for range 4 {
		wg.Go(func() {
			for pace := time.Tick(time.Millisecond); !done.Load(); <-pace {
				if d, err := s.Take(context.Background(), draws...); err != nil {
					failed.Add(1)
				} else if d.Allowed {
					passed.Add(1)
				}
			}
		})
	}
	stop = func() int {
		done.Store(true)
		wg.Wait()
		require.Zero(s.t, failed.Load())
		return int(passed.Load())
	}
	s.t.Cleanup(func() { stop() })
	return stop
}

// sees waits until the observer has seen n more events of a kind.
func (s *server) sees(n int, kind ratelimit.EventKind) {
	s.t.Helper()
	n += s.saw(kind)
	servertest.Await(s.t, "more of "+kind.String(), func() bool { return s.saw(kind) >= n })
}

// A tap counts a client's round trips for the script that decides counts, and can hold them up.
type tap struct {
	trips atomic.Int64
	all   atomic.Int64 // the round trips for either script
	gate  sync.RWMutex
}

func tapped(client redis.UniversalClient) *tap {
	t := new(tap)
	client.AddHook(t)
	return t
}

func (t *tap) DialHook(next redis.DialHook) redis.DialHook { return next }

func (t *tap) pass(cmd redis.Cmder) {
	if cmd.Name() == "evalsha" {
		t.all.Add(1)
	}
	if cmd.Name() == "evalsha" && cmd.Args()[1] == redisstore.CountSHA {
		t.trips.Add(1)
		t.gate.RLock()
		defer t.gate.RUnlock()
	}
}

func (t *tap) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { t.pass(cmd); return next(ctx, cmd) }
}

func (t *tap) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { t.pass(cmds[0]); return next(ctx, cmds) }
}

// lossy returns a dialer whose connections, while lose is set, close instead of
// delivering the reply to a call. They clear it as they do.
func lossy(lose *atomic.Bool) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &lossyConn{Conn: conn, lose: lose}, nil
	}
}

type lossyConn struct {
	net.Conn
	lose   *atomic.Bool
	doomed bool
}

func (c *lossyConn) Write(p []byte) (int, error) {
	c.doomed = bytes.Contains(p, []byte(redisstore.CountSHA)) && c.lose.CompareAndSwap(true, false)
	return c.Conn.Write(p)
}

func (c *lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.doomed {
		_ = c.Close()
		return 0, io.EOF
	}
	return n, err
}
