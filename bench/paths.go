package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
)

// A path is something that users call, timed with no peer beside it.
type path struct {
	name  string
	setUp func() op
}

func (p path) time() result {
	return race(p.name, plan{procs: 1, callers: 1, duration: 60 * time.Millisecond}, shared(p.setUp))[0]
}

func pathsTable(selected func(string) bool) string {
	t := newTable("Call", "Time", "Allocations", "Bytes")
	for _, p := range slices.Concat(directPaths(), quotaPaths(), httpPaths(), bodyPaths(), operatingPaths(), packagePaths(), modulePaths()) {
		if selected(p.name) {
			r := p.time()
			t.row(p.name, nanoseconds(r.ns), fmt.Sprintf("%.0f", r.allocs), fmt.Sprintf("%.0f", r.bytes))
		}
	}
	return t.String()
}

// roomy is a limit that no run uses up.
var roomy = ratelimit.Per(hotCount, period)

// onBucket is the path that calls use with a new limiter and bucket.
func onBucket(name string, limit ratelimit.Limit, use func(*ratelimit.Limiter, *ratelimit.Bucket) op, opts ...ratelimit.Option) path {
	return path{name, func() op {
		l := ratelimit.New(opts...)
		return use(l, l.Bucket("b", limit))
	}}
}

// taking is the path that takes the draw which mark makes, for each of keys in turn.
func taking(name string, limit ratelimit.Limit, keys func() []string, mark func(*ratelimit.Bucket, string) ratelimit.Draw) path {
	return onBucket(name, limit, func(l *ratelimit.Limiter, b *ratelimit.Bucket) op {
		take, keys := func(key string) bool { return must(l.Take(ctx, mark(b, key))).Allowed }, keys()
		introduce(take, keys)
		return cycle(take, keys, true)
	})
}

func zipfKeys() []string {
	all := addresses(scaled(1_000_000))
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, uint64(len(all)-1))
	var text strings.Builder
	for range all {
		text.WriteString(all[zipf.Uint64()] + " ")
	}
	return strings.Fields(text.String())
}

func overridesFor(keys []string) map[string]ratelimit.Limit {
	overrides := map[string]ratelimit.Limit{}
	for i, key := range keys {
		overrides[key] = ratelimit.Per(spreadCount+i, period)
	}
	return overrides
}

func directPaths() []path {
	type (
		limiter = *ratelimit.Limiter
		bucket  = *ratelimit.Bucket
	)
	some := func() []string { return addresses(1000) }
	long := func() []string { return []string{strings.Repeat("k", 1024)} }
	plain := func(b bucket, key string) ratelimit.Draw { return b.For(key) }
	paths := []path{
		taking("`Take`, 1,000 keys", roomy, some, plain),
		taking("`Take`, fixed window", roomy.FixedWindow(), some, plain),
		taking("`Take`, cost 7", roomy, some, func(b bucket, key string) ratelimit.Draw { return b.For(key).Cost(7) }),
		taking("`Take`, a key of three parts", roomy, some, func(b bucket, key string) ratelimit.Draw { return b.For("app", "tag", key) }),
		taking("`Take`, a key of 1 KB", roomy, long, plain),
		taking("`Take`, Zipf over 1,000,000 keys", roomy, zipfKeys, plain),
		taking("`Take`, `ShedBelow`", roomy, some, func(b bucket, key string) ratelimit.Draw { return b.For(key).ShedBelow(0.2) }),
		taking("`Take`, `HoldUpTo`, with room", roomy, some, func(b bucket, key string) ratelimit.Draw { return b.For(key).HoldUpTo(time.Second) }),
		onBucket("`Take`, a chain of three different keys", roomy, func(l limiter, a bucket) op {
			b, c := l.Bucket("2", roomy), l.Bucket("3", roomy, ratelimit.Shadow())
			return cycle(func(key string) bool { return must(l.Take(ctx, a.For(key), b.For(key[1:]), c.For(key[2:]))).Allowed }, some(), true)
		}),
		onBucket("`Allow`, 100,000 different overrides", roomy, func(_ limiter, b bucket) op {
			take, keys := func(key string) bool { return b.Allow(key) }, addresses(scaled(100_000))
			ok(b.SetOverrides(overridesFor(keys)))
			introduce(take, keys)
			return cycle(take, keys, true)
		}),
		onBucket("`SetOverrides`, the same 100,000 again", roomy, func(_ limiter, b bucket) op {
			overrides := overridesFor(addresses(scaled(100_000)))
			ok(b.SetOverrides(overrides))
			return func(int) bool { return b.SetOverrides(overrides) == nil }
		}),
		onBucket("`SetLimit` and a draw under it", roomy, func(_ limiter, b bucket) op {
			return func(i int) bool { return b.SetLimit(ratelimit.Per(hotCount-i%2, period)) == nil && b.Allow("k") }
		}),
		onBucket("`Allow`, refused, with `WithAlert`", ratelimit.PerDay(1), func(_ limiter, b bucket) op {
			b.Allow("k")
			return func(int) bool { return !b.Allow("k") }
		}, ratelimit.WithAlert(time.Hour, func(ratelimit.Event) {})),
		onBucket("`Peek`", roomy, func(l limiter, b bucket) op {
			b.Allow("k")
			return func(int) bool { return must(l.Peek(ctx, b.For("k"))).Allowed }
		}),
		onBucket("`Peek` at three buckets, and `Quotas`", roomy, func(l limiter, a bucket) op {
			b, c := l.Bucket("2", roomy), l.Bucket("3", roomy)
			return func(int) bool { return len(must(l.Peek(ctx, a.For("k"), b.For("k"), c.For("k"))).Quotas()) == 3 }
		}),
		onBucket("`Charge`", roomy, func(l limiter, b bucket) op {
			return func(int) bool { return l.Charge(ctx, b.For("k").Cost(7)) == nil }
		}),
		onBucket("`Take` and `Refund`", ratelimit.PerDay(1), func(l limiter, b bucket) op {
			return func(int) bool {
				d := must(l.Take(ctx, b.For("k")))
				return d.Allowed && l.Refund(ctx, d, b.For("k")) == nil
			}
		}),
		onBucket("`Allow` and `Reset`", ratelimit.PerDay(1), func(l limiter, b bucket) op {
			return func(int) bool { return b.Allow("k") && l.Reset(ctx, b.For("k")) == nil }
		}),
	}
	for _, n := range []int{1, 10, 100, 1000} {
		paths = append(paths, onBucket(fmt.Sprintf("`TakeBatch` of %d", n), roomy, func(l limiter, b bucket) op {
			draws := slices.Repeat([]ratelimit.Draw{b.For("k").HoldUpTo(time.Second), b.For("k").ShedBelow(0.2)}, n)[:n]
			return func(int) bool {
				return !slices.ContainsFunc(must(l.TakeBatch(ctx, draws...)), func(d ratelimit.Decision) bool { return !d.Allowed })
			}
		}))
	}
	return append(paths, onBucket("`TakeBatch` of 1000, refused", ratelimit.PerDay(1), func(l limiter, b bucket) op {
		b.Allow("k")
		draws := slices.Repeat([]ratelimit.Draw{b.For("k")}, 1000)
		return func(int) bool { return must(l.TakeBatch(ctx, draws...))[999].RetryAfter > 999*24*time.Hour }
	}))
}
