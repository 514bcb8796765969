package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/demotest"
)

const (
	shop = "demo-key-shop"
	news = "demo-key-news"
	day  = 24 * time.Hour
)

// A server is the API on a real socket. Its clock stands still until it is moved.
type server struct {
	url      string
	clock    *clock.Mock
	warnings chan string
}

// start starts a server on 10 February 2027, at noon in New York. It trusts the test as a
// proxy, so that a login can come from any address.
func start(t *testing.T) server {
	t.Helper()
	s := server{clock: clock.NewMock(), warnings: make(chan string, 100)}
	s.clock.Set(time.Date(2027, 2, 10, 17, 0, 0, 0, time.UTC))
	warn := func(id string, q ratelimit.Quota) {
		s.warnings <- fmt.Sprintf("%s %s %d/%d", id, q.Bucket, q.Used, q.Limit.Count())
	}
	socket := httptest.NewServer(newAPI(warn, ratelimit.WithClock(s.clock), ratelimit.WithTrustedProxies(ratelimit.PrivateRanges()...)))
	t.Cleanup(socket.Close)
	s.url = socket.URL
	return s
}

// call sends a form to a route, such as "PUT /plan".
func (s server) call(route, key, form string, headers ...string) demotest.Reply {
	method, path, _ := strings.Cut(route, " ")
	headers = append(headers, "Content-Type", "application/x-www-form-urlencoded")
	return demotest.Call(http.DefaultClient, method, s.url+path, key, form, headers...)
}

func (s server) export(t *testing.T, key string, times int) {
	t.Helper()
	for range times {
		r := s.call("POST /export", key, "")
		require.Equal(t, http.StatusOK, r.Status, r.Body)
	}
}

// useDays uses all the credits of n days on the free plan, and moves on to the next.
func (s server) useDays(t *testing.T, n int) {
	t.Helper()
	for range n {
		s.export(t, shop, 5)
		s.clock.Add(day)
	}
}

func (s server) month(t *testing.T) ratelimit.Quota {
	t.Helper()
	quotas := demotest.Decode[usage](t, s.call("GET /usage", shop, "")).Quotas
	require.Len(t, quotas, 3)
	return quotas[2]
}

// warned returns the warnings since it was last called.
func (s server) warned() (warnings []string) {
	for len(s.warnings) > 0 {
		warnings = append(warnings, <-s.warnings)
	}
	return warnings
}

func refused(t *testing.T, r demotest.Reply, wait time.Duration) {
	t.Helper()
	require.Equal(t, http.StatusTooManyRequests, r.Status, r.Body)
	assert.Equal(t, fmt.Sprint(int(wait.Seconds())), r.Header.Get("Retry-After"))
}

func TestThePlanSetsTheRequestsInASecond(t *testing.T) {
	for name, perSecond := range map[string]int{"free": 10, "team": 50, "business": 200} {
		s := start(t)
		require.Equal(t, http.StatusOK, s.call("PUT /plan", shop, "plan="+name).Status)
		s.clock.Add(time.Second)
		for range perSecond {
			require.Equal(t, http.StatusOK, s.call("GET /search", shop, "").Status)
		}
		refused(t, s.call("GET /search", shop, ""), time.Second)
		s.clock.Add(time.Second)
		assert.Equal(t, perSecond, s.month(t).Used, "the refused request took no credit")
	}
}

func TestADayEndsAtTheTenantsMidnight(t *testing.T) {
	for key, left := range map[string]time.Duration{shop: 12 * time.Hour, news: 6 * time.Hour} {
		s := start(t)
		s.export(t, key, 5)
		refused(t, s.call("GET /search", key, ""), left)
		s.clock.Add(left - time.Second)
		refused(t, s.call("GET /search", key, ""), time.Second)
		s.clock.Add(time.Second)
		s.export(t, key, 5)
	}
}

func TestABillingMonthFollowsTheTenantsAnchorAndZone(t *testing.T) {
	s := start(t)
	s.useDays(t, 10)
	left := 8*day - 150*time.Minute // February has no 31st, so until the 28th at 09:30
	refused(t, s.call("GET /search", shop, ""), left)

	s.clock.Add(left)
	s.export(t, shop, 1)
	month := s.month(t)
	assert.Equal(t, 200, month.Used)
	assert.Equal(t, 31*day-time.Hour, month.Reset, "the clocks go forward in March")
}

func TestUsageShowsEachQuotaOfOneTenant(t *testing.T) {
	s := start(t)
	s.export(t, news, 2)
	s.export(t, shop, 1)
	s.call("GET /search", shop, "")
	assert.JSONEq(t, `{"plan":"free","quotas":[
		{"bucket":"second","limit":"10/s","used":3,"remaining":7,"reset":1},
		{"bucket":"day","limit":"1000/day in America/New_York","used":201,"remaining":799,"reset":43200},
		{"bucket":"month","limit":"10000/month from 2026-01-31T09:30:00-05:00 in America/New_York","used":201,"remaining":9799,"reset":1546200}
	]}`, s.call("GET /usage", shop, "").Body)
}

func TestWhatWasUsedStaysUsedWhenThePlanChanges(t *testing.T) {
	s := start(t)
	s.useDays(t, 10)
	upgraded := demotest.Decode[usage](t, s.call("PUT /plan", shop, "plan=team"))
	require.Equal(t, "team", upgraded.Plan)
	assert.Equal(t, 240_000, upgraded.Quotas[2].Remaining)
	s.export(t, shop, 1)

	s.call("PUT /plan", shop, "plan=free")
	month := s.month(t)
	assert.Equal(t, 10_200, month.Used)
	assert.Zero(t, month.Remaining)
	refused(t, s.call("GET /search", shop, ""), 8*day-150*time.Minute)
}

func TestATenantIsWarnedOnceAtEightyPercent(t *testing.T) {
	s := start(t)
	s.export(t, shop, 3)
	assert.Empty(t, s.warned())
	s.export(t, shop, 2)
	assert.Equal(t, []string{"shop day 800/1000"}, s.warned())

	s.clock.Add(day)
	s.useDays(t, 6)
	s.export(t, shop, 4)
	assert.Len(t, s.warned(), 7, "one for each day")
	s.export(t, shop, 1)
	assert.Equal(t, []string{"shop month 8000/10000"}, s.warned())
}

func TestABadRequestIsToldTheCause(t *testing.T) {
	s := start(t)
	assert.JSONEq(t, `{"message":"The API key is missing or wrong."}`, s.call("GET /usage", "wrong", "").Body)
	r := s.call("PUT /plan", shop, "plan=gold")
	assert.Equal(t, http.StatusUnprocessableEntity, r.Status)
	assert.Contains(t, r.Body, "The plans are free, team and business.")
}

func (s server) logIn(account, password, from string) demotest.Reply {
	form := url.Values{"account": {account}, "password": {password}}
	return s.call("POST /login", "", form.Encode(), "X-Forwarded-For", from)
}

func (s server) guess(t *testing.T, account, from string, times int) {
	t.Helper()
	for range times {
		r := s.logIn(account, "", from)
		require.Equal(t, http.StatusUnauthorized, r.Status, r.Body)
		require.Empty(t, r.Header.Get("RateLimit-Remaining"))
	}
}

const (
	password = "demo-password-shop"
	owner    = "192.0.2.1"
	guesser  = "198.51.100.1"
)

func TestEachLockoutIsTwiceAsLongAsTheLast(t *testing.T) {
	s := start(t)
	for _, lockout := range []time.Duration{15 * time.Minute, 30 * time.Minute, time.Hour} {
		s.guess(t, "shop", guesser, 3)
		s.guess(t, " SHOP ", guesser, 2)
		refused(t, s.logIn("shop", "guess", guesser), lockout)
		s.clock.Add(lockout - time.Second)
		refused(t, s.logIn("shop", password, guesser), time.Second)
		s.clock.Add(time.Second)
	}
}

func TestAGuesserDoesNotLockTheOwnerOut(t *testing.T) {
	s := start(t)
	s.guess(t, "shop", guesser, 5)
	refused(t, s.logIn("shop", "guess", guesser), 15*time.Minute)
	assert.Equal(t, grant{shop}, demotest.Decode[grant](t, s.logIn("shop", password, owner)))
	refused(t, s.logIn("shop", "guess", guesser), 15*time.Minute)
}

func TestALoginClearsItsOwnMistakes(t *testing.T) {
	s := start(t)
	for range 3 {
		s.guess(t, "shop", owner, 4)
		assert.Equal(t, http.StatusOK, s.logIn("shop", password, owner).Status)
	}
}

func TestGuessesFromManyAddressesOnlyLimitTheAccount(t *testing.T) {
	s := start(t)
	for i := range 30 {
		s.guess(t, "shop", fmt.Sprint("198.51.100.", i), 1)
	}
	refused(t, s.logIn("shop", password, owner), time.Minute)
	s.clock.Add(time.Minute)
	assert.Equal(t, http.StatusOK, s.logIn("shop", password, owner).Status)
}

func TestGuessesAtManyAccountsLimitTheAddress(t *testing.T) {
	s := start(t)
	for i := range 20 {
		s.guess(t, fmt.Sprint("account-", i), guesser, 1)
	}
	refused(t, s.logIn("shop", password, guesser), 36*time.Second)
}

func TestOnlyStaffReachTheAdminPage(t *testing.T) {
	assert.Equal(t, http.StatusUnauthorized, start(t).call("GET /admin/limits/", shop, "").Status)
}

func TestTheProgram(t *testing.T) {
	program := demotest.Build(t)

	t.Run("prints commands that work", func(t *testing.T) {
		out := demotest.Start(t, program).Paste(t, "password=demo-password-news; echo")
		assert.Regexp(t, `(?s)200 OK.*Too many requests.*"free".*"used":801.*"team".*"used":801.*"done".*"key":\["shop"\],"refused":1.*303 See Other.*demo-key-news.*is wrong.*Retry-After: 900`, out)
	})

	t.Run("says what is wrong with a store's URL, but not its password", func(t *testing.T) {
		for _, url := range []string{"mysql://a:secret@db", "postgres://a:secret@db:port/", "redis://a:secret@db:port", "sqlite:"} {
			out, err := exec.Command(program, "-store", url).CombinedOutput()
			require.Error(t, err)
			assert.Contains(t, string(out), "write a URL such as")
			assert.NotContains(t, string(out), "secret")
		}
	})

	demotest.OnEachStore(t, "shares quotas and lockouts", func(t *testing.T, flags []string) {
		a, b := server{url: demotest.Start(t, program, flags...).URL}, server{url: demotest.Start(t, program, flags...).URL}
		a.export(t, shop, 3)
		b.export(t, shop, 2)
		assert.Equal(t, 9_000, a.month(t).Remaining)
		for _, s := range []server{a, b} {
			s.call("PUT /plan", shop, "plan=team")
		}
		a.export(t, shop, 1)
		assert.Equal(t, 248_800, b.month(t).Remaining)

		a.guess(t, "shop", guesser, 3)
		b.guess(t, "shop", guesser, 2)
		refused(t, a.logIn("shop", password, guesser), 15*time.Minute)
		assert.Equal(t, http.StatusTooManyRequests, b.logIn("shop", password, guesser).Status)
	})
}
