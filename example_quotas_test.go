package ratelimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"strings"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/ratelimit/ratelimit"
)

// A tenant stands in for a customer's row in a database.
type tenant struct {
	ID                          string
	PerSecond, PerDay, PerMonth int
	Since                       time.Time
	Zone                        *time.Location
}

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

// Each tenant's plan comes from its row, so an upgrade keeps what it has used.
func ExampleDraw_Under() {
	acme := tenant{"acme", 10, 1000, 10_000, time.Date(2027, 1, 31, 14, 30, 0, 0, time.UTC), zone("America/New_York")}
	tenantOf := func(*http.Request) tenant { return acme }
	l, mux := ratelimit.New(at(time.Date(2027, 2, 10, 12, 0, 0, 0, time.UTC))), ok

	second := l.Bucket("second", ratelimit.PerSecond(10))
	day := l.Bucket("day", ratelimit.PerDay(1000).In(time.UTC))
	month := l.Bucket("month", ratelimit.PerMonth(10_000))
	planOf := func(t tenant, cost int) []ratelimit.Draw {
		return []ratelimit.Draw{
			second.For(t.ID).Under(ratelimit.PerSecond(t.PerSecond)),
			day.For(t.ID).Cost(cost).Under(ratelimit.PerDay(t.PerDay).In(t.Zone)),
			month.For(t.ID).Cost(cost).Under(ratelimit.PerMonth(t.PerMonth).From(t.Since).In(t.Zone)),
		}
	}
	export := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if l.Admit(w, r, planOf(tenantOf(r), 25)...) {
			mux.ServeHTTP(w, r)
		}
	})

	show(export, request("GET /export", ""))
	acme.PerMonth = 50_000
	d, err := l.Peek(context.Background(), planOf(acme, 1)...)
	if err != nil {
		log.Fatal(err)
	}
	for _, q := range d.Quotas() {
		fmt.Println(q.Limit, q.Used, q.Reset)
	}
	// Output:
	// 200
	// 10/s 1 100ms
	// 1000/day in America/New_York 25 17h0m0s
	// 50000/month from 2027-01-31T09:30:00-05:00 in America/New_York 25 434h30m0s
}

func ExampleWarnAt() {
	warnings := make(chan string, 1)
	l := ratelimit.New(ratelimit.WithObserver(func(e ratelimit.Event) {
		if e.Kind == ratelimit.EventNearLimit {
			go func() { warnings <- fmt.Sprint(e.Key()[0], " has used ", e.Quota().Used, " of ", e.Quota().Limit) }()
		}
	}))
	month := l.Bucket("month", ratelimit.PerMonth(1000), ratelimit.WarnAt(0.8))

	if err := l.Charge(context.Background(), month.For("acme").Cost(850)); err != nil {
		log.Fatal(err)
	}
	fmt.Println(<-warnings)
	// Output: acme has used 850 of 1000/month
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

func ExampleLockout() {
	passwordIsRight := func(_, password string) bool { return password == "right" }

	l := ratelimit.New(stopped(), ratelimit.WithHeaders(ratelimit.HeadersNone))
	addresses := l.Bucket("login-address", ratelimit.PerHour(100).WithBurst(20))
	guesses := l.Bucket("login-guesses", ratelimit.Per(5, 15*time.Minute).SlidingWindow(),
		ratelimit.Lockout(15*time.Minute, 24*time.Hour), ratelimit.ClearOnSuccess())
	accounts := l.Bucket("login-account", ratelimit.PerHour(60).WithBurst(30), ratelimit.ClearOnSuccess())

	login := l.CountAttempts(addresses.By(l.ClientIP))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password := readLogin(r)
		user = strings.ToLower(strings.TrimSpace(user)) // the name that you look up
		if !l.Admit(w, r, guesses.For(user, l.ClientIP(r)), accounts.For(user)) {
			return
		}
		if !passwordIsRight(user, password) {
			fmt.Fprintln(w, "Wrong name or password.")
			return
		}
		ratelimit.Succeeded(r.Context())
		http.Redirect(w, r, "/home", http.StatusSeeOther)
	}))

	try := func(addr, password string) {
		r := request("POST /login", "user=ann&password="+password, "Content-Type: application/x-www-form-urlencoded")
		r.RemoteAddr = addr
		show(login, r, "Retry-After")
	}
	for range 6 {
		try("203.0.113.7:1", "wrong")
	}
	try("198.51.100.1:1", "right")
	// Output:
	// 200
	// 200
	// 200
	// 200
	// 200
	// 429 900
	// 303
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
		defer func() { _ = l.Release(ctx, d) }() // a place that the store does not hear of is free within 30 s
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
