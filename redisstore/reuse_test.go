package redisstore_test

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/redisstore/internal/redistest"
	"github.com/ratelimit/ratelimit/reuse"
)

const ticketLife, minTicketLife = 15 * time.Minute, 5 * time.Minute

// A ticketFleet is servers that issue the tickets 1, 2, 3 and so on between them.
type ticketFleet struct {
	client redis.UniversalClient
	clock  *clock.Mock
	issued atomic.Int64
	log    bytes.Buffer
}

func newTicketFleet(client redis.UniversalClient) *ticketFleet {
	return &ticketFleet{client: client, clock: clock.NewMock()}
}

func (f *ticketFleet) store(opts ...redisstore.Option) *redisstore.Store {
	return redisstore.New(f.client, append([]redisstore.Option{redisstore.WithTimeout(time.Minute)}, opts...)...)
}

func (f *ticketFleet) server(opts ...redisstore.Option) *reuse.Cache[int] {
	return reuse.New[int](minTicketLife, reuse.WithStore(f.store(opts...), "tickets"),
		reuse.WithClock(f.clock), reuse.WithLogger(slog.New(slog.NewTextHandler(&f.log, nil))))
}

func (f *ticketFleet) issue(context.Context) (int, time.Time, error) {
	return int(f.issued.Add(1)), f.clock.Now().Add(ticketLife), nil
}

func (f *ticketFleet) ticket(server *reuse.Cache[int], key ...string) int {
	n, _ := server.Get(context.Background(), key, f.issue)
	return n
}

func (f *ticketFleet) batch(server *reuse.Cache[int], keys []reuse.Key) []reuse.Result[int] {
	return server.GetBatch(context.Background(), keys, func(ctx context.Context, indexes []int) ([]reuse.Result[int], error) {
		results := make([]reuse.Result[int], len(indexes))
		for i := range results {
			r := &results[i]
			r.Value, r.Expires, r.Err = f.issue(ctx)
		}
		return results, nil
	})
}

// stall has a new server claim the key "a". The function returned lets it issue, and gives its ticket.
func (f *ticketFleet) stall(then func(context.Context) (int, time.Time, error)) (resume func() int) {
	claimed, resumed, ticket := make(chan struct{}), make(chan struct{}), make(chan int)
	go func() {
		var n int
		defer func() { _ = recover(); ticket <- n }()
		n, _ = f.server().Get(context.Background(), reuse.Key{"a"}, func(ctx context.Context) (int, time.Time, error) {
			close(claimed)
			<-resumed
			return then(ctx)
		})
	}()
	<-claimed
	return func() int { close(resumed); return <-ticket }
}

func ticketKeys(n int) []reuse.Key {
	keys := make([]reuse.Key, n)
	for i := range keys {
		keys[i] = reuse.Key{"org-" + strconv.Itoa(i%20), strconv.Itoa(i)}
	}
	return keys
}

func TestReuseGivesTheSameValueOnAnyServerWhileItHasEnoughLife(t *testing.T) {
	for _, program := range []string{servertest.Redis, servertest.Valkey} {
		t.Run(program, func(t *testing.T) {
			f := newTicketFleet(redistest.Start(t, program).Client())
			f.clock.Add(1_792_310_400*time.Second + 123)
			first := f.batch(f.server(), []reuse.Key{{"a"}, nil})

			f.clock.Add(ticketLife - minTicketLife)
			again := f.batch(f.server(), []reuse.Key{nil, {"a"}})
			assert.Equal(t, 3, again[0].Value, "a key with no parts")
			assert.Equal(t, 1, again[1].Value)
			assert.WithinDuration(t, first[0].Expires, again[1].Expires, 0)

			f.clock.Add(time.Nanosecond)
			assert.Equal(t, 4, f.ticket(f.server(), "a"))
			assert.Equal(t, 4, f.ticket(f.server(), "a"))
		})
	}
}

func TestReuseIssuesOnceForOverlappingBatchesOnManyServers(t *testing.T) {
	for name, start := range map[string]func(*testing.T) redis.UniversalClient{
		"one node": func(t *testing.T) redis.UniversalClient {
			t.Helper()
			return redistest.Start(t, servertest.Redis).Client()
		},
		"cluster": func(t *testing.T) redis.UniversalClient {
			t.Helper()
			_, client := redistest.StartCluster(t, servertest.Redis)
			return client
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newTicketFleet(start(t))
			servers := []*reuse.Cache[int]{f.server(), f.server(), f.server(), f.server()}
			random := rand.New(rand.NewPCG(1, 2))
			var seen sync.Map
			var wg sync.WaitGroup
			for i := range 60 {
				keys := ticketKeys(100)
				random.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
				wg.Go(func() {
					for j, r := range f.batch(servers[i%4], keys[:30]) {
						first, _ := seen.LoadOrStore(keys[j][1], r.Value)
						assert.Equal(t, first, r.Value)
					}
				})
			}
			wg.Wait()
			assert.EqualValues(t, 100, f.issued.Load())
			assert.Empty(t, f.log.String())
		})
	}
}

func TestReuseSendsABatchInFewRoundTrips(t *testing.T) {
	s := redistest.Start(t, servertest.Redis)
	f := newTicketFleet(s.Client())
	scriptRuns := func(server *reuse.Cache[int]) int {
		s.Do("config", "resetstat")
		f.batch(server, ticketKeys(1000))
		_, stats, _ := strings.Cut(s.Admin.Info(t.Context(), "commandstats").Val(), "cmdstat_evalsha:calls=")
		calls, _, _ := strings.Cut(stats, ",")
		n, _ := strconv.Atoi(calls)
		return n
	}
	other := f.server()
	assert.InDelta(t, 40, scriptRuns(f.server()), 20)
	assert.InDelta(t, 10, scriptRuns(other), 5)
	assert.Zero(t, scriptRuns(other))
}

// These keys and values are the stored format, which every later release must read.
func TestReuseStoresTheDocumentedFormat(t *testing.T) {
	s := redistest.Start(t, servertest.Redis)
	f := newTicketFleet(s.Client())
	const name = "ratelimit:v1:{e325}!tickets:e3254ea61c09ead5a01d3bf07e946a56"

	resume := f.stall(f.issue)
	assert.Regexp(t, `^claim \w+$`, s.Admin.Get(t.Context(), name).Val())
	assert.InDelta(t, time.Second, s.Admin.PTTL(t.Context(), name).Val(), float64(time.Second+time.Millisecond))
	resume()
	assert.Equal(t, []string{name}, counts(t, s))
	assert.InDelta(t, ticketLife-minTicketLife, s.Admin.PTTL(t.Context(), name).Val(), float64(10*time.Second))

	secret := sha256.Sum256([]byte("\x80\x00seal\x01a"))
	block, err := aes.NewCipher(secret[:])
	require.NoError(t, err)
	gcm, err := cipher.NewGCM(block)
	require.NoError(t, err)
	sealed, ok := bytes.CutPrefix([]byte(s.Admin.Get(t.Context(), name).Val()), []byte("sealed "))
	require.True(t, ok)
	text, err := gcm.Open(nil, sealed[:12], sealed[12:], []byte(name))
	require.NoError(t, err)
	assert.Equal(t, "value 900.000000000 1", string(text))

	s.Do("del", name)
	s.Do("set", strings.Replace(name, "!", "/", 1), "value 900.000000000 77")
	assert.Equal(t, 77, f.ticket(f.server(), "a"), "a value in the clear is read too")
}

// A spy keeps each command of a client as a trace would show it.
type spy struct{ safeBuffer }

func (*spy) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*spy) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (s *spy) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		defer func() { fmt.Fprintln(s, cmd.Args(), cmd) }()
		return next(ctx, cmd)
	}
}

func TestAReusedValueIsNeitherInTheStoreNorInATrace(t *testing.T) {
	s, trace := redistest.Start(t, servertest.Redis), new(spy)
	client := s.Client()
	client.AddHook(trace)
	for _, ticket := range []string{"top-secret", "another"} {
		got, err := reuse.New[string](0, reuse.WithStore(redisstore.New(client, patient), "tickets")).Get(t.Context(), reuse.Key{"viewer"},
			func(context.Context) (string, time.Time, error) { return ticket, time.Now().Add(time.Hour), nil })
		require.NoError(t, err)
		assert.Equal(t, "top-secret", got)
	}
	assert.Contains(t, trace.String(), "!tickets:")
	assert.NotContains(t, trace.String()+s.Admin.Get(t.Context(), counts(t, s)[0]).Val(), "top-secret")
}

func TestReuseKeepsNamesPrefixesAndSecretsApart(t *testing.T) {
	f := newTicketFleet(redistest.Start(t, servertest.Redis).Client())
	assert.Equal(t, 1, f.ticket(f.server(), "a"))
	assert.Equal(t, 2, f.ticket(f.server(redisstore.WithPrefix("other:")), "a"))
	assert.Equal(t, 3, f.ticket(f.server(redisstore.WithSecret([]byte("secret"))), "a"))
	assert.Equal(t, 4, f.ticket(reuse.New[int](0, reuse.WithStore(f.store(), "other"), reuse.WithClock(f.clock)), "a"))
}

func TestReuseLeavesNothingInTheStoreAfterAFailure(t *testing.T) {
	s := redistest.Start(t, servertest.Redis)
	f := newTicketFleet(s.Client())
	for _, fail := range []func(context.Context) (int, time.Time, error){
		func(context.Context) (int, time.Time, error) {
			return 9, f.clock.Now().Add(ticketLife), errors.New("refused")
		},
		func(context.Context) (int, time.Time, error) { panic("boom") },
	} {
		began := time.Now()
		f.stall(fail)()
		servertest.Await(t, "the ended claim to expire", func() bool { return len(counts(t, s)) == 0 })
		assert.Less(t, time.Since(began), time.Second, "a claim that lapses takes 2 s")
	}
}

func TestReuseWaitsForAnotherServerOnlyAsLongAsTheContextAllows(t *testing.T) {
	f := newTicketFleet(redistest.Start(t, servertest.Redis).Client())
	resume, server := f.stall(f.issue), f.server()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := server.Get(ctx, reuse.Key{"a"}, f.issue)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Equal(t, 1, resume())
	assert.Equal(t, 1, f.ticket(server, "a"))
}

func TestReuseTakesOverFromAStalledServerWhichThenAgrees(t *testing.T) {
	t.Parallel()
	f := newTicketFleet(redistest.Start(t, servertest.Redis).Client())
	resume := f.stall(f.issue)
	assert.Equal(t, 1, f.ticket(f.server(), "a"))
	assert.Equal(t, 1, resume())
	assert.EqualValues(t, 2, f.issued.Load())
}

func TestReuseDoesNotWaitForEverOnAKeyThatIsAlwaysClaimed(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t, servertest.Redis)
	f := newTicketFleet(s.Client())
	resume := f.stall(f.issue)
	s.Do("persist", counts(t, s)[0])
	assert.Equal(t, 1, f.ticket(f.server(), "a"))
	assert.Equal(t, 1, resume())
}

func TestReuseGoesOnFromMemoryThroughAnOutageAndThenSharesAgain(t *testing.T) {
	for name, breakIt := range map[string]func(*redistest.Server) (mend func()){
		"frozen": (*redistest.Server).Freeze,
		"killed": func(s *redistest.Server) func() { s.Kill(); return s.Restart },
		"full": func(s *redistest.Server) func() {
			s.Do("config", "set", "maxmemory", 1)
			return func() { s.Do("config", "set", "maxmemory", 0) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := redistest.Start(t, servertest.Redis)
			f := newTicketFleet(s.Client())
			server := f.server(redisstore.WithTimeout(500 * time.Millisecond))
			f.ticket(server, "before")

			mend := breakIt(s)
			for range 2 {
				for i := range 2000 { // at a timeout each, these would outlast the test
					require.Equal(t, i+2, f.ticket(server, strconv.Itoa(i)))
				}
			}
			assert.Equal(t, 1, f.ticket(server, "before"))
			assert.Equal(t, 1, strings.Count(f.log.String(), "values are not shared"))

			mend()
			servertest.Await(t, "sharing to go on", func() bool {
				key := "after" + strconv.FormatInt(f.issued.Load(), 10)
				return f.ticket(server, key) == f.ticket(f.server(), key)
			})
			assert.Contains(t, f.log.String(), "values are shared again")
		})
	}
}

func TestReuseServesAValueThatDoesNotSurviveJSONAndSaysSo(t *testing.T) {
	f := newTicketFleet(redistest.Start(t, servertest.Redis).Client())
	f.ticket(f.server(), "stored as a number")
	c := reuse.New[[]any](0, reuse.WithStore(f.store(), "tickets"), reuse.WithClock(f.clock),
		reuse.WithLogger(slog.New(slog.NewTextHandler(&f.log, nil))))
	for _, key := range []string{"stored as a number", "new"} {
		got, err := c.Get(t.Context(), reuse.Key{key}, func(context.Context) ([]any, time.Time, error) {
			return []any{7}, f.clock.Now().Add(ticketLife), nil
		})
		require.NoError(t, err)
		assert.Equal(t, []any{7}, got)
	}
	assert.Equal(t, 1, strings.Count(f.log.String(), "does not survive JSON"))
}

// A hit is a batch that another server has issued, and a miss one that none has.
func BenchmarkReuse(b *testing.B) {
	for _, kind := range []string{"hit", "miss"} {
		for _, size := range []int{1, 10, 100, 1000} {
			b.Run(kind+"/"+strconv.Itoa(size), func(b *testing.B) {
				f := newTicketFleet(redistest.Start(b, servertest.Redis).Client())
				keys := ticketKeys(2 * size)
				f.batch(f.server(), keys)
				// It holds one value and is asked for two batches in turn, so it always asks the store.
				server := reuse.New[int](minTicketLife, reuse.WithStore(f.store(), "tickets"), reuse.WithClock(f.clock), reuse.WithMaxValues(1))
				want := int64(2 * size)
				for i := 0; b.Loop(); i++ {
					batch := keys[i%2*size:][:size]
					if kind == "miss" {
						for _, key := range batch {
							key[1], want = strconv.FormatInt(want, 10), want+1
						}
					}
					f.batch(server, batch)
				}
				require.Equal(b, want, f.issued.Load())
			})
		}
	}
}
