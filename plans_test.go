package ratelimit_test

import (
	"net/http"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestThePolicyHeaderHasTheLengthOfTheCurrentWindow(t *testing.T) {
	g := newRig(t)
	berlin := zone("Europe/Berlin")
	day, month := g.Bucket("day", ratelimit.PerDay(10).In(berlin)), g.Bucket("month", ratelimit.Unlimited)
	h := g.Middleware(day.By(everyone), func(*http.Request) ratelimit.Draw { return month.For().Under(ratelimit.PerMonth(99).In(berlin)) })(ok)
	for _, want := range []struct {
		date            string
		day, month, end int // in hours
	}{{"2027-02-10", 24, 28 * 24, 12}, {"2027-03-28", 23, 31*24 - 1, 12}, {"2027-04-01", 24, 30 * 24, 12}, {"2027-10-31", 25, 31*24 + 1, 12}} {
		noon, err := time.ParseInLocation(time.DateTime, want.date+" 12:00:00", berlin)
		require.NoError(t, err)
		g.clock.Set(noon)
		a := get(h)
		a.shows(t, "10", "9", strconv.Itoa(want.end*3600))
		assert.Equal(t, `10;w=`+strconv.Itoa(want.day*3600)+`;burst=10;name="day", 99;w=`+strconv.Itoa(want.month*3600)+`;burst=99;name="month"`,
			a.header.Get("RateLimit-Policy"))
	}
}

func TestADrawsOwnLimitThatIsNotValidIsA500ThatNamesTheCause(t *testing.T) {
	g := newRig(t)
	b := g.Bucket("month", ratelimit.PerMonth(10))
	h := g.Middleware(func(*http.Request) ratelimit.Draw {
		return b.For("secret").Under(ratelimit.PerMonth(5).In(nil)).HoldUpTo(time.Second)
	})(ok)
	assert.Equal(t, http.StatusInternalServerError, get(h).status)
	assert.Contains(t, g.log.String(), "the zone is nil")
	assert.NotContains(t, g.log.String(), "secret")

	_, err := g.Take(t.Context(), b.For("k").Under(ratelimit.PerMonth(5)), b.For("k"))
	require.ErrorContains(t, err, "two draws for one key have different limits")
	_, err = g.Take(t.Context(), (*ratelimit.Bucket)(nil).For("k").Under(ratelimit.PerMonth(5)))
	require.ErrorContains(t, err, "nil bucket")
}

func TestLimitsThatDrawsBringTakeMemoryOnlyWhileTheyAreInUse(t *testing.T) {
	g := newRig(t)
	b := g.Bucket("b", ratelimit.PerMinute(1))
	before := heap()
	const keys = 50_000
	for i := range keys {
		limit := ratelimit.PerMinute(i + 1)
		if i%2 == 0 {
			limit = ratelimit.PerDay(i + 1).From(noon.Add(time.Duration(i) * time.Second))
		}
		require.Equal(t, i, g.take(b.For(strconv.Itoa(i)).Under(limit)).Remaining)
	}
	assert.Greater(t, heap()-before, int64(keys*200))

	g.clock.Add(48 * time.Hour)
	for range 1000 {
		b.Allow("another")
	}
	assert.Less(t, heap()-before, int64(keys*10))
	runtime.KeepAlive(b)
}

func TestAKeyWithAnAnchorOfItsOwnTakesNoMoreThanAnyOtherOnceItIsQuiet(t *testing.T) {
	g := newRig(t)
	b := g.Bucket("b", ratelimit.PerMonth(10))
	draw := func(i int) ratelimit.Draw {
		return b.For(strconv.Itoa(i)).Under(ratelimit.PerMonth(10).From(noon.Add(-time.Duration(i) * time.Second)))
	}
	before := heap()
	const keys = 50_000
	for i := range keys {
		g.take(draw(i))
	}
	g.clock.Add(time.Hour)
	for range 1000 {
		b.Allow("another")
	}
	assert.Less(t, heap()-before, int64(keys*100))
	assert.Equal(t, 9, g.left(draw(keys-1)))
}

func TestASlidingKeyTakesUnder1KB(t *testing.T) {
	for _, c := range []struct{ count, cost int }{{64, 1}, {2_000_000_000, 10_000_000}} {
		g := newRig(t, ratelimit.WithMaxKeys(4000))
		b := g.Bucket("b", ratelimit.PerHour(c.count).SlidingWindow())
		before := heap()
		const keys = 2000
		for range 70 {
			for i := range keys {
				require.True(t, g.take(b.For(strconv.Itoa(i)).Cost(c.cost)).Allowed)
			}
			g.clock.Add(57 * time.Second)
		}
		assert.Less(t, heap()-before, int64(keys*1000), c.count)
		runtime.KeepAlive(b)
	}
}
