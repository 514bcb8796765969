package main

import (
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
)

// operatingPaths are stored overrides and the admin page, in a limiter with no store.
func operatingPaths() []path {
	type (
		limiter = *ratelimit.Limiter
		bucket  = *ratelimit.Bucket
	)
	raised := ratelimit.Per(2*spreadCount, period)
	// overriding gives overrides to keys, and returns those and some others.
	overriding := func(b bucket) (with, without []string) {
		all := addresses(scaled(11_000))
		for _, key := range all[scaled(1000):] {
			ok(b.Override(ctx, key, raised, time.Time{}))
		}
		return all[scaled(1000):], all[:scaled(1000)]
	}
	answering := func(l limiter, b bucket, keys []string, allowed bool) op {
		take := func(key string) bool { return must(l.Take(ctx, b.For(key))).Allowed }
		introduce(take, keys)
		return cycle(take, keys, allowed)
	}
	anyone := func(*http.Request) bool { return true }
	return []path{
		onBucket("`Take`, beside 10,000 stored overrides", roomy, func(l limiter, b bucket) op {
			_, without := overriding(b)
			return answering(l, b, without, true)
		}),
		onBucket("`Take`, under 1,000 of those", roomy, func(l limiter, b bucket) op {
			with, _ := overriding(b)
			return answering(l, b, with[:scaled(1000)], true)
		}),
		onBucket("`Override`, one of 10,000", roomy, func(_ limiter, b bucket) op {
			with, _ := overriding(b)
			return cycle(func(key string) bool { return b.Override(ctx, key, roomy, time.Time{}) == nil }, with, true)
		}),
		onBucket("`Take`, with `admin`", roomy, func(l limiter, b bucket) op {
			admin.Handler(l, anyone, b)
			return answering(l, b, addresses(1000), true)
		}),
		onBucket("`Take`, refused, 100,000 keys that `admin` lists", ratelimit.PerDay(1), func(l limiter, b bucket) op {
			admin.Handler(l, anyone, b)
			return answering(l, b, addresses(scaled(100_000)), false)
		}),
		onBucket("`admin`, the page with 10,000 overrides", roomy, func(l limiter, b bucket) op {
			overriding(b)
			page := admin.Handler(l, anyone, b)
			return func(int) bool {
				w := httptest.NewRecorder()
				page.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
				return w.Code == http.StatusOK
			}
		}),
	}
}
