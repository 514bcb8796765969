package main

import (
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
)

// A warnFunc hears that a tenant has used 80 % of a quota. It runs on the goroutine of
// the request, so one that sends mail should queue it.
type warnFunc func(tenantID string, q ratelimit.Quota)

// planLimits keeps each tenant to its plan.
type planLimits struct {
	*ratelimit.Limiter
	second, day, month *ratelimit.Bucket
}

func newPlanLimits(warn warnFunc, opts ...ratelimit.Option) planLimits {
	l := ratelimit.New(append(opts, ratelimit.WithObserver(func(e ratelimit.Event) {
		if e.Kind == ratelimit.EventNearLimit {
			warn(e.Key()[0], e.Quota())
		}
	}))...)
	free := plans["free"] // a bucket needs a limit, though every draw brings its own
	return planLimits{
		Limiter: l,
		second:  l.Bucket("second", ratelimit.PerSecond(free.perSecond)),
		day:     l.Bucket("day", ratelimit.PerDay(free.perDay).In(time.UTC), ratelimit.WarnAt(0.8)),
		month:   l.Bucket("month", ratelimit.PerMonth(free.perMonth), ratelimit.WarnAt(0.8)),
	}
}

// draws returns what a request of t takes. The key does not name the plan, so what t has
// used stays used when its plan changes.
func (l planLimits) draws(t tenant, cost int) []ratelimit.Draw {
	p := plans[t.plan]
	return []ratelimit.Draw{
		l.second.For(t.id).Under(ratelimit.PerSecond(p.perSecond)),
		l.day.For(t.id).Cost(cost).Under(ratelimit.PerDay(p.perDay).In(t.zone)),
		l.month.For(t.id).Cost(cost).Under(ratelimit.PerMonth(p.perMonth).From(t.since).In(t.zone)),
	}
}

// limitLogins returns a handler that counts an attempt, and runs try if the limits allow
// it. Try answers the request, and calls ratelimit.Succeeded if the password is right.
func limitLogins(try func(w http.ResponseWriter, r *http.Request, account string), opts ...ratelimit.Option) http.Handler {
	// Headers would tell a guesser how to stay clear of the lockout.
	l := ratelimit.New(append(opts, ratelimit.WithHeaders(ratelimit.HeadersNone))...)
	addresses := l.Bucket("login-address", ratelimit.PerHour(100).WithBurst(20))
	// Anyone can name an account, so only the pair of account and address is locked out.
	guesses := l.Bucket("login-guesses", ratelimit.Per(5, 15*time.Minute).SlidingWindow(),
		ratelimit.Lockout(15*time.Minute, 24*time.Hour), ratelimit.ClearOnSuccess())
	accounts := l.Bucket("login-account", ratelimit.PerHour(60).WithBurst(30), ratelimit.ClearOnSuccess())

	return l.CountAttempts(addresses.By(l.ClientIP))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		account := accountOf(r)
		if l.Admit(w, r, guesses.For(account, l.ClientIP(r)), accounts.For(account)) {
			try(w, r, account)
		}
	}))
}
