package main

import (
	"log"
	"log/slog"
	"strconv"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	ulule "github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/redisstore"
)

// A redisEntrant is a limiter on Redis. Open returns what makes its call, and what closes its client.
type redisEntrant struct {
	name string
	open func(c redisContest, addr string) (take func(key string) bool, done func())
}

var redisEntrants = []redisEntrant{
	{"ratelimit", func(c redisContest, addr string) (func(string) bool, func()) {
		client := redis.NewClient(&redis.Options{Addr: addr})
		// Failing closed would skip the copy that is kept for an outage, so an outage is caught by its log line.
		l := ratelimit.New(ratelimit.WithStore(redisstore.New(client)), ratelimit.WithLogger(slog.New(slog.NewTextHandler(alarm{}, nil))))
		var opts []ratelimit.BucketOption
		if c.batched {
			opts = append(opts, ratelimit.Batched())
		}
		var buckets []*ratelimit.Bucket
		for i := range c.buckets {
			buckets = append(buckets, l.Bucket(strconv.Itoa(i), ratelimit.Per(c.limit()), opts...))
		}
		return func(key string) bool {
			draws := make([]ratelimit.Draw, 0, 3)
			for _, b := range buckets {
				draws = append(draws, b.For(key))
			}
			return must(l.Take(ctx, draws...)).Allowed
		}, func() { ok(client.Close()) }
	}},
	{"redis_rate", func(c redisContest, addr string) (func(string) bool, func()) {
		client := c.roomyClient(addr)
		count, period := c.limit()
		l, limit := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: count, Burst: count, Period: period}
		return c.eachBucket(func(key string) bool { return must(l.Allow(ctx, key, limit)).Allowed == 1 }), func() { ok(client.Close()) }
	}},
	{"ulule", func(c redisContest, addr string) (func(string) bool, func()) {
		client := c.roomyClient(addr)
		count, period := c.limit()
		l := ulule.New(must(ululeredis.NewStore(client)), ulule.Rate{Period: period, Limit: int64(count)})
		return c.eachBucket(func(key string) bool { return !must(l.Get(ctx, key)).Reached }), func() { ok(client.Close()) }
	}},
}

// bareCounter is no library, but the least that one could do on a client that pipelines by itself.
// It sends the increments of several buckets together.
var bareCounter = redisEntrant{"counter on rueidis", func(c redisContest, addr string) (func(string) bool, func()) {
	client := must(rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{addr}}))
	const source = `local n = redis.call('INCR', KEYS[1])
if n == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
return n`
	count, period := c.limit()
	args := []string{strconv.FormatInt(period.Milliseconds(), 10)}
	sha, most := must(client.Do(ctx, client.B().ScriptLoad().Script(source).Build()).ToString()), int64(count)
	increment := func(key string) rueidis.Completed {
		return client.B().Evalsha().Sha1(sha).Numkeys(1).Key(key).Arg(args...).Build()
	}
	return func(key string) bool {
		if c.buckets == 1 {
			return must(client.Do(ctx, increment("a:"+key)).AsInt64()) <= most
		}
		replies := client.DoMulti(ctx, increment("a:"+key), increment("b:"+key), increment("c:"+key))
		return max(must(replies[0].AsInt64()), must(replies[1].AsInt64()), must(replies[2].AsInt64())) <= most
	}, client.Close
}}

// roomyClient returns a client on which no caller waits for a connection.
func (c redisContest) roomyClient(addr string) *redis.Client {
	return redis.NewClient(&redis.Options{Addr: addr, PoolSize: max(c.callers, 64)})
}

// eachBucket makes a call for each of the row's buckets, as none of these libraries has chains.
func (c redisContest) eachBucket(take func(key string) bool) func(string) bool {
	return func(key string) bool {
		for _, bucket := range []string{"a:", "b:", "c:"}[:c.buckets] {
			if !take(bucket + key) {
				return false
			}
		}
		return true
	}
}

// An alarm ends the bench at the first line that is logged.
type alarm struct{}

func (alarm) Write(line []byte) (int, error) {
	log.Panicf("a store that falls back gives wrong answers: %s", line)
	return 0, nil
}
