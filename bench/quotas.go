package main

import (
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"
	_ "time/tzdata" // so that the zones load on any host

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/redisstore"
)

// A tenant is a customer's row in a database.
type tenant struct {
	id    string
	calls int
	since time.Time
	zone  *time.Location
}

// tenants returns n tenants on three plans and in eight zones, each with an anchor of its own.
func tenants(n int) []tenant {
	var zones []*time.Location
	for _, name := range []string{
		"UTC", "Europe/Berlin", "Europe/London", "America/New_York", "America/Los_Angeles", "Asia/Kolkata", "Asia/Tokyo", "Australia/Sydney",
	} {
		zones = append(zones, must(time.LoadLocation(name)))
	}
	all := make([]tenant, n)
	for i, id := range addresses(n) {
		all[i] = tenant{id, spreadCount * (1 + i%3), time.Unix(1_700_000_000+int64(i)*457, 0), zones[i%len(zones)]}
	}
	return all
}

// forTenants returns the op that calls take for each tenant in turn. Each has had a call, in another order.
func forTenants(all []tenant, take func(*tenant) bool) op {
	for i := range all {
		take(&all[i*7919%len(all)])
	}
	return func(i int) bool { return take(&all[uint32(i)%uint32(len(all))]) }
}

// planChain returns the call that draws a tenant's per-second, daily and monthly limits. Unless
// own is set, they are the buckets' and have no calendar.
func planChain(l *ratelimit.Limiter, own bool) func(*tenant) bool {
	second := l.Bucket("second", ratelimit.PerSecond(1).WithBurst(spreadCount))
	day, month := l.Bucket("day", ratelimit.Per(spreadCount, period)), l.Bucket("month", ratelimit.Per(spreadCount, period))
	if !own {
		return func(t *tenant) bool {
			return must(l.Take(ctx, second.For(t.id), day.For(t.id), month.For(t.id))).Allowed
		}
	}
	return func(t *tenant) bool {
		return must(l.Take(ctx,
			second.For(t.id).Under(ratelimit.PerSecond(1).WithBurst(t.calls)),
			day.For(t.id).Under(ratelimit.PerDay(t.calls).In(t.zone)),
			month.For(t.id).Under(ratelimit.PerMonth(t.calls).From(t.since).In(t.zone)),
		)).Allowed
	}
}

// slidingWindow is ratelimit with the kind of limit that httprate has.
var slidingWindow = library{"ratelimit", func(count int) instance {
	l := ratelimit.New()
	b := l.Bucket("ip", ratelimit.Per(count, period).SlidingWindow())
	return instance{take: func(key string) bool { return must(l.Take(ctx, b.For(key))).Allowed }, middleware: l.Middleware(b.By(l.ClientIP))}
}}

// quotasTable times the limits that only some libraries have, each beside what is nearest to it.
func quotasTable(selected func(string) bool) string {
	t := newTable("Work", "ratelimit", "Allocations", "Beside", "Its time", "Ratio")
	compare := func(name string, calls int, ours subject, otherName string, other subject) {
		if selected(name) {
			r := race(name, plan{procs: 1, callers: 1, duration: 200 * time.Millisecond, calls: scaled(calls)}, ours, other)
			t.row(name, nanoseconds(r[0].ns), fmt.Sprintf("%.0f", r[0].allocs), otherName, nanoseconds(r[1].ns), times(r[1].ns/r[0].ns))
		}
	}
	for _, row := range []struct {
		name    string
		tenants int
	}{{"1,000 tenants", 1000}, {"200,000 tenants", 200_000}} {
		chain := func(own bool) subject {
			return shared(func() op { return forTenants(tenants(scaled(row.tenants)), planChain(ratelimit.New(), own)) })
		}
		compare("second, day and month by `Under`, "+row.name, 0, chain(true), "a plain chain of three", chain(false))
	}
	httprate := peers[slices.IndexFunc(peers, func(p library) bool { return p.name == "httprate" })]
	for _, c := range []contest{
		{name: "one key", entry: direct(hotCount, 1, true, false)},
		{name: "one key, refused", entry: direct(1, 1, false, false)},
		{name: "10,000 keys", entry: direct(spreadCount, 10_000, true, false)},
		{name: "1,000,000 keys", entry: direct(spreadCount, 1_000_000, true, false)},
		{name: "of 5, 100,000 keys", entry: direct(5, 100_000, true, false), calls: 400_000},
		{name: "of 64, 10,000 keys", entry: direct(64, 10_000, true, false), calls: 630_000},
		{name: "middleware", entry: stacked(hotCount, 1, http.StatusOK)},
	} {
		compare("sliding window, "+c.name, c.calls, c.entry(slidingWindow), "httprate", c.entry(httprate))
	}
	return t.String()
}

func takeAndRelease(l *ratelimit.Limiter, draw ratelimit.Draw) bool {
	d := must(l.Take(ctx, draw))
	return d.Allowed && l.Release(ctx, d) == nil
}

// quotaPaths are the calls of plans, logins and calls in flight that have no peer.
func quotaPaths() []path {
	type (
		limiter = *ratelimit.Limiter
		bucket  = *ratelimit.Bucket
	)
	some := func() []string { return addresses(1000) }
	with := func(name string, limit ratelimit.Limit, use func(limiter, bucket) op, opts ...ratelimit.BucketOption) path {
		return path{name, func() op {
			l := ratelimit.New()
			return use(l, l.Bucket("b", limit, opts...))
		}}
	}
	admitting := func(l limiter, b bucket) op {
		return cycle(func(key string) bool { return must(l.Take(ctx, b.For(key))).Allowed }, some(), true)
	}
	serving := func(l limiter, b bucket) op {
		return requests(l.Middleware(b.By(l.ClientIP))(handler), http.StatusOK, nil)()
	}
	lockout, month := ratelimit.Lockout(time.Hour, 24*time.Hour), ratelimit.PerMonth(hotCount).In(must(time.LoadLocation("Europe/Berlin")))
	return []path{
		taking("`Take`, `Under`", roomy, some, func(b bucket, key string) ratelimit.Draw { return b.For(key).Under(roomy) }),
		onBucket("`Take`, `Under` a limit that is new each time", roomy, func(l limiter, b bucket) op {
			return func(i int) bool {
				return must(l.Take(ctx, b.For("k").Under(month.From(time.Unix(int64(i), 0))))).Allowed
			}
		}),
		with("`Take`, a month in Berlin", month, admitting),
		with("`Take`, `WarnAt`", roomy, admitting, ratelimit.WarnAt(0.8)),
		with("`Take`, `Lockout`", roomy, admitting, lockout),
		with("`Take`, locked out", ratelimit.PerDay(1).SlidingWindow(), func(l limiter, b bucket) op {
			b.Allow("k")
			b.Allow("k")
			return func(int) bool { return must(l.Take(ctx, b.For("k"))).Reason == ratelimit.LockedOut }
		}, lockout),
		with("`Take` and `Release`", ratelimit.AtOnce(1), func(l limiter, b bucket) op {
			return cycle(func(key string) bool { return takeAndRelease(l, b.For(key)) }, some(), true)
		}),
		with("`Take` and `Release`, 100,000 in flight", ratelimit.AtOnce(100_001), func(l limiter, b bucket) op {
			for range 100_000 {
				must(l.Take(ctx, b.For("k")))
			}
			return func(int) bool { return takeAndRelease(l, b.For("k")) }
		}),
		with("middleware, a month in Berlin", month, serving),
		with("middleware, `AtOnce`", ratelimit.AtOnce(1), serving),
		with("`CountAttempts`, a success that clears a sliding window", ratelimit.PerHour(5).SlidingWindow(), func(l limiter, b bucket) op {
			return requests(l.CountAttempts(b.By(l.ClientIP))(succeeds), http.StatusOK, nil)()
		}, lockout, ratelimit.ClearOnSuccess()),
	}
}

// redisQuotasTable times the same limits on Redis, for 10,000 tenants in turn.
func redisQuotasTable(selected func(string) bool) string {
	t := newTable("Work", "1 caller", "64 callers")
	drawing := func(limit ratelimit.Limit, opts ...ratelimit.BucketOption) func(*ratelimit.Limiter) func(*tenant) bool {
		return func(l *ratelimit.Limiter) func(*tenant) bool {
			b := l.Bucket("b", limit, opts...)
			return func(t *tenant) bool { return takeAndRelease(l, b.For(t.id)) }
		}
	}
	for _, row := range []struct {
		name string
		open func(*ratelimit.Limiter) func(*tenant) bool
	}{
		{"a plain chain of three", func(l *ratelimit.Limiter) func(*tenant) bool { return planChain(l, false) }},
		{"second, day and month by `Under`", func(l *ratelimit.Limiter) func(*tenant) bool { return planChain(l, true) }},
		{"a sliding window", drawing(ratelimit.Per(spreadCount, period).SlidingWindow())},
		{"a bucket with a `Lockout`", drawing(ratelimit.Per(spreadCount, period), ratelimit.Lockout(time.Hour, time.Hour))},
		{"`Take` and `Release`", drawing(ratelimit.AtOnce(64))},
	} {
		if !selected(row.name) {
			continue
		}
		addr, stop := startRedis()
		client := redis.NewClient(&redis.Options{Addr: addr})
		l := ratelimit.New(ratelimit.WithStore(redisstore.New(client)), ratelimit.WithLogger(slog.New(slog.NewTextHandler(alarm{}, nil))))
		call := forTenants(tenants(scaled(10_000)), row.open(l))
		cells := []string{row.name}
		for _, callers := range []int{1, 64} {
			r := race(row.name, plan{procs: 1, callers: callers, duration: 300 * time.Millisecond}, shared(func() op { return call }))
			cells = append(cells, perSecond(1e9/r[0].ns))
		}
		t.row(cells...)
		ok(client.Close())
		stop()
	}
	return t.String()
}
