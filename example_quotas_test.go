package ratelimit_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/ratelimit/ratelimit"
)

func zone(name string) *time.Location {
	loc, err := time.LoadLocation(name)
	if err != nil {
		log.Fatal(err)
	}
	return loc
}

// at returns the option for a clock that stands at the given time.
func at(t time.Time) ratelimit.Option {
	mock := clock.NewMock()
	mock.Set(t)
	return ratelimit.WithClock(mock)
}

func ExamplePerMonth() {
	l := ratelimit.New(at(time.Date(2027, 2, 27, 0, 0, 0, 0, time.UTC)))
	month := l.Bucket("month", ratelimit.PerMonth(10_000))

	d, _ := l.Take(ctx, month.For("acme"))
	fmt.Println(d.Remaining, d.Reset) // until 1 March
	// Output: 9999 48h0m0s
}

// A subscription that began on 31 January renews on 28 February.
func ExampleLimit_From() {
	since := time.Date(2027, 1, 31, 14, 30, 0, 0, time.UTC)
	l := ratelimit.New(at(time.Date(2027, 2, 28, 12, 0, 0, 0, time.UTC)))
	month := l.Bucket("month", ratelimit.PerMonth(10_000).From(since))

	d, _ := l.Take(ctx, month.For("acme"))
	fmt.Println(d.Reset)
	// Output: 2h30m0s
}

// In Berlin the clocks go forward on 28 March 2027, so that day has 23 hours.
func ExampleLimit_In() {
	berlin := zone("Europe/Berlin")
	l := ratelimit.New(at(time.Date(2027, 3, 28, 0, 0, 0, 0, berlin)))
	day := l.Bucket("day", ratelimit.PerDay(1000).In(berlin))

	d, _ := l.Take(ctx, day.For("acme"))
	fmt.Println(d.Reset)
	// Output: 23h0m0s
}

// Each draw passes the customer's plan. After an upgrade, what they have used stays used.
func ExampleDraw_Under() {
	l := ratelimit.New(stopped())
	month := l.Bucket("month", ratelimit.PerMonth(1000))
	basic, pro := ratelimit.PerMonth(10_000), ratelimit.PerMonth(50_000)

	d, _ := l.Take(ctx, month.For("acme").Under(basic).Cost(9000))
	fmt.Println(d.Remaining)
	d, _ = l.Peek(ctx, month.For("acme").Under(pro))
	fmt.Println(d.Remaining)
	// Output:
	// 1000
	// 41000
}

func ExampleWarnAt() {
	l := ratelimit.New(ratelimit.WithObserver(func(e ratelimit.Event) {
		if e.Kind == ratelimit.EventNearLimit {
			fmt.Println(e.Key()[0], "has used", e.Quota().Used, "of", e.Quota().Limit)
		}
	}))
	month := l.Bucket("month", ratelimit.PerMonth(10_000), ratelimit.WarnAt(0.8))

	if err := l.Charge(ctx, month.For("acme").Cost(8500)); err != nil {
		log.Fatal(err)
	}
	// Output: acme has used 8500 of 10000/month
}

func ExampleLimit_SlidingWindow() {
	mock := clock.NewMock()
	codes := ratelimit.New(ratelimit.WithClock(mock)).Bucket("codes", ratelimit.Per(2, 15*time.Minute).SlidingWindow())

	for range 5 {
		fmt.Print(codes.Allow("ann"), " ")
		mock.Add(5 * time.Minute)
	}
	// Output: true true false true true
}

// Each time that the key runs out, it is locked out for twice as long.
func ExampleLockout() {
	mock := clock.NewMock()
	l := ratelimit.New(ratelimit.WithClock(mock))
	guesses := l.Bucket("guesses", ratelimit.Per(5, 15*time.Minute).SlidingWindow(), ratelimit.Lockout(15*time.Minute, 24*time.Hour))

	for range 3 {
		var d ratelimit.Decision
		for range 6 {
			d, _ = l.Take(ctx, guesses.For("ann", "203.0.113.7"))
		}
		fmt.Println(d.Allowed, d.RetryAfter)
		mock.Add(d.RetryAfter)
	}
	// Output:
	// false 15m0s
	// false 30m0s
	// false 1h0m0s
}

func ExampleAtOnce() {
	l, mux := ratelimit.New(), ok
	streams := l.Bucket("streams", ratelimit.AtOnce(4))
	h := l.Middleware(streams.By(verifiedKeyID))(mux)

	for range 2 {
		show(h, request("GET /stream", ""), "RateLimit-Remaining")
	}
	// Output:
	// 200 3
	// 200 3
}

func ExampleLimiter_Release() {
	ctx, l := context.Background(), ratelimit.New()
	exports := l.Bucket("exports", ratelimit.AtOnce(1))
	export := func(id string) {
		d, err := l.Take(ctx, exports.For(id).HoldUpTo(time.Minute))
		if err != nil || !d.Allowed {
			return
		}
		defer func() { _ = l.Release(ctx, d) }() // if a shared store misses this, the place expires within 30 s
		fmt.Println("exporting for", id)
	}

	export("acme")
	export("acme")
	// Output:
	// exporting for acme
	// exporting for acme
}

func ExampleBucket_Override() {
	ctx := context.Background()
	month := ratelimit.New().Bucket("month", ratelimit.PerMonth(1000))

	err := month.Override(ctx, "acme", ratelimit.PerMonth(50_000), time.Now().Add(24*time.Hour)) // the zero time means for good
	fmt.Println(month.Limit("acme"), month.Limit("globex"), err)
	// Output: 50000/month 1000/month <nil>
}
