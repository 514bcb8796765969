package recipes

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestAPlanRenewsOnItsBillingDayAndAnUpgradeKeepsTheUsage(t *testing.T) {
	mock := clock.NewMock()
	mock.Set(time.Date(2027, 2, 10, 0, 0, 0, 0, time.UTC))
	c := customer{ID: "acme", PerSecond: 100, PerMonth: 20, Since: time.Date(2027, 1, 15, 0, 0, 0, 0, time.UTC)}
	h := limitByPlan(ratelimit.New(ratelimit.WithClock(mock)), okHandler, func(*http.Request) customer { return c })

	assert.Equal(t, map[int]int{200: 20, 429: 5}, statuses(h, 25, "GET /"))
	assert.JSONEq(t, `[{"bucket":"month","limit":"20/month from 2027-01-15T00:00:00Z","used":20,"remaining":0,"reset":432000}]`,
		answerTo(h, "GET /usage", "").Body.String())

	c.PerMonth = 30
	assert.Equal(t, map[int]int{200: 10, 429: 5}, statuses(h, 15, "GET /"))
	mock.Add(5 * 24 * time.Hour)
	assert.Equal(t, map[int]int{200: 30, 429: 5}, statuses(h, 35, "GET /"))
}

func TestACustomerWhoIsOutOfRateAndQuotaIsToldOfTheQuota(t *testing.T) {
	mock := clock.NewMock()
	mock.Set(time.Date(2027, 2, 14, 0, 0, 0, 0, time.UTC))
	c := customer{ID: "acme", PerSecond: 10, PerMonth: 10, Since: time.Date(2027, 1, 15, 0, 0, 0, 0, time.UTC)}
	l := ratelimit.New(ratelimit.WithClock(mock), ratelimit.WithRefusal(ratelimit.FlatRefusal))
	h := limitByPlan(l, okHandler, func(*http.Request) customer { return c })

	require.Equal(t, map[int]int{200: 10}, statuses(h, 10, "GET /"))
	assert.JSONEq(t, `{"error":"The month limit is reached. Retry after 86400 seconds.","error_code":"rate_limited"}`,
		answerTo(h, "GET /", "").Body.String())
}

func TestADebtIsPaidAtTheNewPlansRateOnceADrawHasBroughtIt(t *testing.T) {
	mock := clock.NewMock()
	l := ratelimit.New(ratelimit.WithClock(mock))
	month := l.Bucket("month", ratelimit.PerMonth(100))
	upgraded := func(id string) ratelimit.Draw { return month.For(id).Under(ratelimit.PerMonth(1000)) }
	require.NoError(t, l.Charge(t.Context(), month.For("applied").Cost(350), month.For("idle").Cost(350)))
	_, err := l.Take(t.Context(), upgraded("applied").Cost(0))
	require.NoError(t, err)

	mock.Add(31 * 24 * time.Hour)
	for id, left := range map[string]int{"applied": 1000, "idle": 750} {
		d, err := l.Peek(t.Context(), upgraded(id))
		require.NoError(t, err)
		assert.Equal(t, left, d.Quotas()[0].Remaining, id)
	}
}

func TestACustomerIsWarnedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var warnings []string
		l := ratelimit.New(warnCustomers(func(id string, usage ratelimit.Quota) { warnings = append(warnings, fmt.Sprint(id, " ", usage.Used)) }))
		month := l.Bucket("month", ratelimit.PerMonth(10_000), ratelimit.WarnAt(0.8))
		for range 9000 {
			month.Allow("acme")
		}
		synctest.Wait()
		assert.Equal(t, []string{"acme 8000"}, warnings)
	})
}

func TestAfterTheBillingDayMovesTokensComeBackWithTheirOwnWindow(t *testing.T) {
	march := func(day int) time.Time { return time.Date(2027, 3, day, 0, 0, 0, 0, time.UTC) }
	mock := clock.NewMock()
	l := ratelimit.New(ratelimit.WithClock(mock))
	month := l.Bucket("month", ratelimit.PerMonth(1000))
	for _, c := range []struct{ day, billingDay, cost, left int }{
		{1, 15, 600, 400}, {1, 5, 0, 400}, {3, 5, 100, 300}, {5, 5, 0, 400}, {14, 5, 0, 400}, {15, 5, 0, 1000},
	} {
		mock.Set(march(c.day))
		d, err := l.Take(t.Context(), month.For("acme").Under(ratelimit.PerMonth(1000).From(march(c.billingDay))).Cost(c.cost))
		require.NoError(t, err)
		assert.Equal(t, c.left, d.Remaining, c)
	}
}
