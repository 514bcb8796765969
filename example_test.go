package ratelimit_test

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/ratelimit/ratelimit"
)

var ctx = context.Background()

// stopped is a clock that stands still, so that the examples print the same each time.
func stopped() ratelimit.Option { return ratelimit.WithClock(clock.NewMock()) }

func ExampleLimit() {
	for _, limit := range []ratelimit.Limit{
		ratelimit.PerMinute(100),
		ratelimit.PerSecond(50).WithBurst(100),
		ratelimit.Per(10, 30*time.Second),
		ratelimit.PerDay(1000).FixedWindow(),
	} {
		fmt.Println(limit)
	}
	// Output:
	// 100/min
	// 50/s burst 100
	// 10/30s
	// 1000/day fixed window
}

func ExampleParseLimit() {
	fmt.Println(ratelimit.ParseLimit("10,800 per minute"))

	var limit ratelimit.Limit
	flags := flag.NewFlagSet("server", flag.ExitOnError)
	flags.TextVar(&limit, "limit", ratelimit.PerMinute(100), "requests for each address")
	_ = flags.Parse([]string{"-limit", "50/s burst 100"})
	fmt.Println(limit.Burst())
	// Output:
	// 10800/min <nil>
	// 100
}

// A key starts with its whole burst of 10 tokens, and this call takes 3.
func Example() {
	l := ratelimit.New()
	api := l.Bucket("api", ratelimit.PerMinute(60).WithBurst(10))
	d, err := l.Take(ctx, api.For("acme").Cost(3))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(d.Allowed, d.Remaining, d.Reset)
	// Output: true 7 3s
}

func ExampleBucket_Allow() {
	l := ratelimit.New()
	resets := l.Bucket("password-reset", ratelimit.PerHour(3))
	if resets.Allow("ann@example.com") {
		fmt.Println("sending a link to Ann")
	}
	// Output: sending a link to Ann
}

func ExampleLimiter_Take() {
	l := ratelimit.New(stopped())
	daily := l.Bucket("day", ratelimit.PerDay(1000))
	fast := l.Bucket("second", ratelimit.PerSecond(5))

	for range 2 {
		d, err := l.Take(ctx, daily.For("key-1"), fast.For("key-1").Cost(3))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(d.Allowed, d.Bucket, d.Remaining, d.RetryAfter)
	}
	// Output:
	// true second 2 0s
	// false second 2 200ms
}

func ExampleCountRefused() {
	l := ratelimit.New(stopped())
	ip := l.Bucket("ip", ratelimit.PerMinute(100), ratelimit.CountRefused())
	send := l.Bucket("send", ratelimit.PerMinute(1))

	for range 10 {
		_, _ = l.Take(ctx, ip.For("192.0.2.1"), send.For("key-1"))
	}
	d, _ := l.Peek(ctx, ip.For("192.0.2.1"))
	fmt.Println(d.Remaining)
	// Output: 90
}

func ExampleWithClock() {
	mock := clock.NewMock()
	b := ratelimit.New(ratelimit.WithClock(mock)).Bucket("send", ratelimit.PerMinute(1))

	fmt.Println(b.Allow("key-1"), b.Allow("key-1")) // true false
	mock.Add(time.Minute)
	fmt.Println(b.Allow("key-1")) // true
	// Output:
	// true false
	// true
}

func ExampleLimiter_Wait() {
	l := ratelimit.New()
	upstream := l.Bucket("upstream", ratelimit.PerSecond(1000).WithBurst(1))

	for job := range 3 {
		if err := l.Wait(ctx, upstream.For()); err != nil {
			return // ctx has ended, or its deadline comes before the token
		}
		fmt.Println("job", job)
	}
	// Output:
	// job 0
	// job 1
	// job 2
}

// The second call waits for its token instead of being refused.
func ExampleDraw_HoldUpTo() {
	l := ratelimit.New()
	api := l.Bucket("api", ratelimit.PerSecond(100).WithBurst(1))

	for range 2 {
		d, err := l.Take(ctx, api.For("acme").HoldUpTo(time.Second))
		fmt.Println(d.Allowed, err)
	}
	// Output:
	// true <nil>
	// true <nil>
}

// With 20 of 100 tokens left, a prefetch is refused and an ordinary call is not.
func ExampleDraw_ShedBelow() {
	l := ratelimit.New(stopped())
	api := l.Bucket("api", ratelimit.PerMinute(100))
	_, _ = l.Take(ctx, api.For("acme").Cost(80))

	prefetch, _ := l.Take(ctx, api.For("acme").ShedBelow(0.20))
	ordinary, _ := l.Take(ctx, api.For("acme"))
	fmt.Println(prefetch.Allowed, prefetch.Reason, ordinary.Allowed)
	// Output: false shed true
}

func ExampleLimiter_Peek() {
	l := ratelimit.New()
	api := l.Bucket("api", ratelimit.PerMinute(100))

	for range 2 {
		d, _ := l.Peek(ctx, api.For("acme").Cost(60))
		fmt.Println(d.Allowed, d.Remaining)
	}
	// Output:
	// true 100
	// true 100
}

// A charge above the burst leaves the key in debt, and its next call must wait until that is paid.
func ExampleLimiter_Charge() {
	l := ratelimit.New(stopped())
	kilobytes := l.Bucket("kilobytes", ratelimit.PerSecond(1000))

	if err := l.Charge(ctx, kilobytes.For("acme").Cost(5999)); err != nil {
		log.Fatal(err)
	}
	d, _ := l.Take(ctx, kilobytes.For("acme"))
	fmt.Println(d.Allowed, d.RetryAfter)
	// Output: false 5s
}

func ExampleWithObserver() {
	l := ratelimit.New(ratelimit.WithObserver(func(e ratelimit.Event) { fmt.Println(e.Kind, e.Bucket.Name()) }))
	api := l.Bucket("api", ratelimit.PerMinute(100))

	_, _ = l.Take(ctx, api.For("acme"))
	_, _ = l.Take(ctx, api.For("acme").Cost(500))
	// Output:
	// declared api
	// admitted api
	// refused api
}

func ExampleLimiter_TakeBatch() {
	l, org := ratelimit.New(stopped()), "acme"
	playback := l.Bucket("playback", ratelimit.PerMinute(10))
	_ = l.Charge(ctx, playback.For(org).Cost(6))

	play := playback.For(org).HoldUpTo(500 * time.Millisecond)
	prefetch := playback.For(org).ShedBelow(0.20)
	decisions, err := l.TakeBatch(ctx, prefetch, play, prefetch)
	if err != nil {
		log.Fatal(err)
	}
	for _, d := range decisions {
		fmt.Println(d.Allowed, d.Reason, d.RetryAfter)
	}
	// Output:
	// true none 0s
	// true none 0s
	// false shed 6s
}

func ExampleBucket_SetOverrides() {
	l := ratelimit.New(stopped())
	playback := l.Bucket("playback", ratelimit.PerMinute(10_800))
	playback.Allow("acme")

	err := playback.SetOverrides(map[string]ratelimit.Limit{
		"acme":       ratelimit.PerMinute(30_000),
		"monitoring": ratelimit.Unlimited,
	})
	if err != nil {
		log.Fatal(err)
	}
	d, _ := l.Peek(ctx, playback.For("acme"))
	fmt.Println(d.Limit(), d.Remaining, playback.Limit("globex"))
	// Output: 30000/min 29999 10800/min
}

func ExampleLimiter_Refund() {
	l := ratelimit.New(stopped())
	tokens := l.Bucket("tokens", ratelimit.PerMinute(10_000))
	estimate, generate := 4000, func() int { return 1500 }

	d, err := l.Take(ctx, tokens.For("key-1").Cost(estimate))
	if err != nil || !d.Allowed {
		return
	}
	if used := generate(); used < estimate {
		err = l.Refund(ctx, d, tokens.For("key-1").Cost(estimate-used))
	} else {
		err = l.Charge(ctx, tokens.For("key-1").Cost(used-estimate))
	}

	d, _ = l.Peek(ctx, tokens.For("key-1"))
	fmt.Println(d.Remaining, err)
	// Output: 8500 <nil>
}

func ExampleLimiter_Reset() {
	l := ratelimit.New()
	login := l.Bucket("login", ratelimit.PerHour(1))
	login.Allow("user-1")

	fmt.Println(l.Reset(ctx, login.For("user-1")), login.Allow("user-1"))
	// Output: <nil> true
}

func ExampleShadow() {
	l := ratelimit.New(ratelimit.WithObserver(func(e ratelimit.Event) {
		if e.Kind == ratelimit.EventWouldRefuse {
			fmt.Println(e.Bucket.Name(), "would refuse", e.Key())
		}
	}))
	trial := l.Bucket("trial", ratelimit.PerHour(1), ratelimit.Shadow())

	fmt.Println(trial.Allow("acme"), trial.Allow("acme"))
	// Output:
	// trial would refuse [acme]
	// true true
}

func ExampleWithAlert() {
	pages := make(chan string)
	l := ratelimit.New(ratelimit.WithAlert(time.Hour, func(e ratelimit.Event) {
		pages <- e.Key()[0] + " has reached its " + e.Bucket.Name() + " limit"
	}))
	playback := l.Bucket("playback", ratelimit.PerHour(10))

	for range 100 {
		playback.Allow("acme")
	}
	fmt.Println(<-pages)
	// Output: acme has reached its playback limit
}

func ExampleDecision_Quotas() {
	l, id := ratelimit.New(stopped()), "acme"
	second := l.Bucket("second", ratelimit.PerSecond(5))
	day := l.Bucket("day", ratelimit.PerDay(1000).FixedWindow())
	_, _ = l.Take(ctx, second.For(id), day.For(id).Cost(12))

	d, err := l.Peek(ctx, second.For(id), day.For(id))
	if err != nil {
		log.Fatal(err)
	}
	for _, q := range d.Quotas() {
		fmt.Println(q.Bucket, q.Limit, q.Used, q.Remaining, q.Reset)
	}
	// Output:
	// second 5/s 1 4 200ms
	// day 1000/day fixed window 12 988 24h0m0s
}

func ExampleLimiter_Buckets() {
	l := ratelimit.New()
	l.Bucket("catalog", ratelimit.PerMinute(3000))
	_ = l.Bucket("playback", ratelimit.PerMinute(10_800)).SetOverrides(map[string]ratelimit.Limit{"monitoring": ratelimit.Unlimited})

	for _, b := range l.Buckets() {
		fmt.Println(b.Name(), b.BaseLimit(), b.Overrides())
	}
	// Output:
	// catalog 3000/min map[]
	// playback 10800/min map[monitoring:unlimited]
}
