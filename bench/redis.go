package main

import (
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	ulule "github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/redisstore"
)

// A redisContest is one row of the comparison on Redis.
type redisContest struct {
	name                   string
	target                 float64
	callers, buckets, keys int
	batched                bool
}

var redisContests = []redisContest{
	{"Redis, 1 caller, one bucket", 1, 1, 1, 10_000, false},
	{"Redis, 1 caller, three buckets", 2.5, 1, 3, 10_000, false},
	{"Redis, 64 callers, one bucket", 4, 64, 1, 10_000, false},
	{"Redis, 64 callers, three buckets", 6, 64, 3, 10_000, false},
	{"Redis, 64 callers, `Batched`, one key", 50, 64, 1, 1, true},
}

var redisNames = []string{"ratelimit", "redis_rate", "ulule"}

// takers returns, for each of redisNames, what makes its call on a client.
func (c redisContest) takers() []func(*redis.Client) func(string) bool {
	each := func(take func(key string) bool) func(string) bool { // the peers make one call for each bucket
		return func(key string) bool {
			for _, bucket := range []string{"a:", "b:", "c:"}[:c.buckets] {
				if !take(bucket + key) {
					return false
				}
			}
			return true
		}
	}
	return []func(*redis.Client) func(string) bool{
		func(client *redis.Client) func(string) bool {
			// Failing closed would skip the copy that is kept for an outage, so a fallback is caught here.
			l := ratelimit.New(ratelimit.WithStore(redisstore.New(client, redisstore.WithTimeout(time.Minute))),
				ratelimit.WithObserver(func(e ratelimit.Event) { ok(e.Err) }))
			var opts []ratelimit.BucketOption
			if c.batched {
				opts = append(opts, ratelimit.Batched())
			}
			var buckets []*ratelimit.Bucket
			for i := range c.buckets {
				buckets = append(buckets, l.Bucket(strconv.Itoa(i), ratelimit.Per(c.count(), period), opts...))
			}
			return func(key string) bool {
				draws := make([]ratelimit.Draw, 0, 3)
				for _, b := range buckets {
					draws = append(draws, b.For(key))
				}
				return must(l.Take(ctx, draws...)).Allowed
			}
		},
		func(client *redis.Client) func(string) bool {
			l, limit := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: c.count(), Burst: c.count(), Period: period}
			return each(func(key string) bool { return must(l.Allow(ctx, key, limit)).Allowed == 1 })
		},
		func(client *redis.Client) func(string) bool {
			l := ulule.New(must(ululeredis.NewStore(client)), ulule.Rate{Period: period, Limit: int64(c.count())})
			return each(func(key string) bool { return !must(l.Get(ctx, key)).Reached })
		},
	}
}

func (c redisContest) count() int {
	if c.keys == 1 {
		return hotCount
	}
	return spreadCount
}

func (c redisContest) subjects(addr string) (subjects []subject) {
	keys := addresses(c.keys)
	for _, taker := range c.takers() {
		subjects = append(subjects, func() (func() op, func()) {
			client := redis.NewClient(&redis.Options{Addr: addr, PoolSize: 64}) // so that no peer waits for a connection
			ok(client.FlushAll(ctx).Err())
			call := cycle(taker(client), keys, true)
			warm := plan{procs: 2, callers: 64, calls: scaled(6400 * 2)}
			warm.time(c.name, shared(func() op { return call }))
			return func() op { return call }, func() { ok(client.Close()) }
		})
	}
	if *alone {
		return subjects[:1]
	}
	return subjects
}

func freeAddr() string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	defer l.Close()
	return l.Addr().String()
}

func startRedis() (addr string, stop func()) {
	addr = freeAddr()
	_, port, _ := net.SplitHostPort(addr)
	cmd := exec.Command("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "")
	ok(cmd.Start())
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if conn, err := net.Dial("tcp", addr); err == nil {
			ok(conn.Close())
			break
		}
	}
	return addr, func() {
		ok(cmd.Process.Kill())
		_ = cmd.Wait() // reports the kill
	}
}

func redisTable(selected func(string) bool) string {
	t := newTable("Work", "ratelimit", "p50, p99", "Fastest peer", "Its p50, p99", "Ratio", "Target", "Ratio on 2 cores")
	for _, c := range redisContests {
		if selected(c.name) {
			c.run(t)
		}
	}
	return t.String()
}

func (c redisContest) run(t *table) {
	addr, stop := startRedis()
	defer stop()
	p := plan{procs: 1, callers: c.callers, duration: 500 * time.Millisecond, latency: true}
	one := race(c.name, p, c.subjects(addr)...)
	two := one
	if p.procs = 2; !*alone {
		two = race(c.name, p, c.subjects(addr)...)
	}
	name, peer := fastest(redisNames, one)
	_, peerOnTwo := fastest(redisNames, two)
	waits := func(r result) string {
		return fmt.Sprint(nanoseconds(float64(r.p50)), ", ", nanoseconds(float64(r.p99)))
	}
	t.row(c.name, perSecond(1e9/one[0].ns), waits(one[0]), perSecond(1e9/peer.ns)+" ("+name+")", waits(peer),
		chart(c.name, peer.ns/one[0].ns, c.target), times(c.target), times(peerOnTwo.ns/two[0].ns))
}
