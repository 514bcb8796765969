package redisstore_test

import (
	"context"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"testing"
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

// wrapped hides what kind of client it holds.
type wrapped struct{ redis.UniversalClient }

// A blindProxy sends each command to a shard by the whole of its first key, hash tag or not.
type blindProxy [2]*redis.Client

func (blindProxy) DialHook(next redis.DialHook) redis.DialHook { return next }

func (p blindProxy) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		first := 1
		if strings.HasPrefix(cmd.Name(), "eval") {
			first = 3
		}
		return p[crc32.ChecksumIEEE(fmt.Append(nil, cmd.Args()[first]))%2].Process(ctx, cmd)
	}
}

func (p blindProxy) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			_ = p.ProcessHook(nil)(ctx, cmd)
		}
		return cmds[0].Err()
	}
}

func behindBlindProxy(t *testing.T) redis.UniversalClient {
	t.Helper()
	a, b := redistest.Start(t, servertest.Redis), redistest.Start(t, servertest.Redis)
	client := a.Client()
	client.AddHook(blindProxy{a.Client(), b.Client()})
	return client
}

func TestShardsBehindAPlainClientAreExact(t *testing.T) {
	for name, start := range map[string]func(*testing.T) redis.UniversalClient{
		"a cluster of one shard": func(t *testing.T) redis.UniversalClient {
			t.Helper()
			srv := redistest.Start(t, servertest.Redis, "cluster-enabled yes", "cluster-port "+servertest.FreePort(t))
			srv.Do("cluster", "addslotsrange", 0, 16383)
			servertest.Await(t, "the cluster to form", func() bool { return srv.Admin.Exists(t.Context(), "k").Err() == nil })
			return srv.Client()
		},
		"a wrapped ClusterClient": func(t *testing.T) redis.UniversalClient {
			t.Helper()
			_, client := redistest.StartCluster(t, servertest.Redis)
			return wrapped{client}
		},
		"a wrapped Ring, which routes a script by its first key": func(t *testing.T) redis.UniversalClient {
			t.Helper()
			a, b := redistest.Start(t, servertest.Redis), redistest.Start(t, servertest.Redis)
			ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": a.Addr, "b": b.Addr}})
			t.Cleanup(func() { _ = ring.Close() })
			return wrapped{ring}
		},
		"a proxy that ignores hash tags": behindBlindProxy,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := start(t)
			tickets := newTicketFleet(client)
			passed := together(2, func(int) int {
				s := newServer(t, redisstore.New(client, patient))
				defer s.neverFellBack()
				wide, narrow := s.Bucket("wide", slowly(1000)), s.Bucket("narrow", slowly(10))
				cache := tickets.server()
				return together(16, func(caller int) (passed int) {
					for i := range 20 {
						key := strconv.Itoa(i)
						passed += s.passing(1, wide.For(strconv.Itoa(caller)), wide.For(key, "x"), narrow.For(key))
						_, _ = cache.Get(t.Context(), reuse.Key{key}, tickets.issue)
					}
					return passed
				})
			})
			assert.Equal(t, 20*10, passed)
			assert.EqualValues(t, 20, tickets.issued.Load())
		})
	}
}

func TestCheckNamesWhatIsWrong(t *testing.T) {
	onEachServer(t, func(t *testing.T, program string) {
		srv := redistest.Start(t, program,
			"user good on >secret ~ratelimit:* +evalsha +eval +time +mget +set", "user noTime on >secret ~* +evalsha +eval +mget +set",
			"user noEval on >secret ~* +evalsha +time +mget +set", "user otherKeys on >secret ~app:* +@all", "user default on >admin ~* +@all")
		nodes, _ := redistest.StartCluster(t, program)
		plain := redistest.Start(t, program)
		frozen := redistest.Start(t, program)
		defer frozen.Freeze()()
		check := func(client redis.UniversalClient) error {
			defer client.Close()
			return redisstore.New(client, redisstore.WithTimeout(time.Millisecond)).Check(t.Context())
		}
		at := func(addr string) redis.UniversalClient { return redis.NewClient(&redis.Options{Addr: addr}) }
		as := func(user, password string) redis.UniversalClient {
			return redis.NewClient(&redis.Options{Addr: srv.Addr, Username: user, Password: password})
		}
		require.NoError(t, check(as("good", "secret")))
		require.NoError(t, check(redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].Addr}})))
		for cause, clients := range map[string][]redis.UniversalClient{
			"address": {
				at("127.0.0.1:" + servertest.FreePort(t)), at(frozen.Addr),
				at(redistest.Start(t, program, "replicaof 127.0.0.1 "+strings.TrimPrefix(plain.Addr, "127.0.0.1:")).Addr),
			},
			"password":    {as("good", "wrong"), as("", ""), as("", "wrong")},
			"permissions": {as("noTime", "secret"), as("noEval", "secret"), as("otherKeys", "secret")},
			"version":     {at(redistest.Start(t, program, `rename-command EVAL ""`).Addr)},
			"sharding":    {at(nodes[0].Addr), redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{plain.Addr}}), behindBlindProxy(t)},
		} {
			for i, client := range clients {
				assert.ErrorContains(t, check(client), "redisstore: check the "+cause, i)
			}
		}
	})
}

func TestTheDocumentedACLsAreEnough(t *testing.T) {
	const least = "user limiter on >secret ~ratelimit:* +evalsha +eval +time +mget +set "
	plain := func(opts redis.Options) func(*testing.T, string, string) redis.UniversalClient {
		return func(t *testing.T, program, user string) redis.UniversalClient {
			t.Helper()
			opts := opts
			opts.Addr, opts.Username, opts.Password = redistest.Start(t, program, user).Addr, "limiter", "secret"
			return redis.NewClient(&opts)
		}
	}
	cluster := func(byLatency bool) func(*testing.T, string, string) redis.UniversalClient {
		return func(t *testing.T, program, user string) redis.UniversalClient {
			t.Helper()
			nodes, _ := redistest.StartCluster(t, program, user)
			return redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].Addr}, Username: "limiter", Password: "secret", RouteByLatency: byLatency})
		}
	}
	onEachServer(t, func(t *testing.T, program string) {
		for extra, connect := range map[string]func(*testing.T, string, string) redis.UniversalClient{
			"":                                       plain(redis.Options{}),
			"+select":                                plain(redis.Options{DB: 1}),
			"+client|setname":                        plain(redis.Options{ClientName: "api"}),
			"+cluster|slots +asking":                 cluster(false),
			"+cluster|slots +asking +readonly +ping": cluster(true),
		} {
			client := connect(t, program, least+extra)
			defer client.Close()
			store := redisstore.New(client, patient)
			require.NoError(t, store.Check(t.Context()), extra)
			s := newServer(t, store, ratelimit.WithFailClosed())
			k := s.Bucket("b", ratelimit.PerDay(2)).For("k")
			assert.Equal(t, 2, s.passing(3, k))
			require.NoError(t, s.Reset(t.Context(), k))
			f := newTicketFleet(client)
			assert.Equal(t, []int{1, 1}, []int{f.ticket(f.server(), "a"), f.ticket(f.server(), "a")})
		}
	})
}
