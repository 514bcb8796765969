package ratelimit_test

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestTheObserverHearsWhatEachBucketDecided(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard []string
		l := ratelimit.New(ratelimit.WithObserver(func(e ratelimit.Event) {
			heard = append(heard, fmt.Sprint(e.Bucket.Name(), e.Key(), " ", e.Kind, " ", e.Reason, " ", e.Duration))
		}))
		ip := l.Bucket("ip", ratelimit.PerDay(9), ratelimit.CountRefused()).For("addr")
		trial := l.Bucket("trial", ratelimit.PerDay(1), ratelimit.Shadow()).For("")
		daily := l.Bucket("day", ratelimit.PerDay(9)).For("a", "", strings.Repeat("b", 200))
		fast := l.Bucket("fast", ratelimit.PerSecond(1)).For("k")
		_, _ = l.Take(t.Context(), trial, daily, fast)
		_, _ = l.Peek(t.Context(), fast)
		_, _ = l.Take(t.Context(), ip, trial, daily, fast)
		_, _ = l.TakeBatch(t.Context(), fast.ShedBelow(0.1), fast.HoldUpTo(time.Second), fast.Cost(2))
		assert.Equal(t, []string{
			"ip[] declared none 0s", "trial[] declared none 0s", "day[] declared none 0s", "fast[] declared none 0s",
			"trial[] admitted none 0s", "day[a  " + strings.Repeat("b", 200) + "] admitted none 0s", "fast[k] admitted none 0s",
			"ip[addr] admitted none 0s", "trial[] would_refuse exhausted 0s", "fast[k] refused exhausted 0s",
			"fast[k] admitted none 1s", "fast[k] refused never_fits 0s", "fast[k] refused shed 0s",
		}, heard)
	})
}

func TestAnEventPrintsWithoutItsKey(t *testing.T) {
	var out strings.Builder
	g := newRig(t, ratelimit.WithObserver(func(e ratelimit.Event) {
		fmt.Fprintf(&out, "%v %+v\n", e, e)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "event", e)
	}))
	g.Bucket("login", ratelimit.PerDay(0)).Allow("secret")
	assert.Contains(t, out.String(), `{"kind":"refused","bucket":"login","reason":"never_fits"}`)
	assert.NotContains(t, out.String(), "secret")
}

func TestAnAlertComesOncePerKeyAndInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var alerts []string
		g := newRig(t, ratelimit.WithAlert(time.Minute, func(e ratelimit.Event) {
			alerts = append(alerts, fmt.Sprint(e.Bucket.Name(), e.Key()))
		}))
		a, b := g.Bucket("a", ratelimit.PerDay(1)), g.Bucket("b", ratelimit.PerDay(2))
		trial := g.Bucket("trial", ratelimit.PerDay(1), ratelimit.Shadow())
		after := func(d time.Duration) (got []string) {
			g.clock.Add(d)
			for range 50 {
				a.Allow("x")
				a.Allow("x", "y")
				g.take(b.For("x").ShedBelow(0.5))
				g.take(a.For("too costly").Cost(2))
				trial.Allow("x")
			}
			synctest.Wait()
			got, alerts = alerts, nil
			return got
		}
		want := []string{"a[x]", "a[x y]", "b[x]"}
		assert.Equal(t, want, after(0))
		assert.Empty(t, after(time.Minute-1))
		assert.Equal(t, want, after(1))
	})
}

func TestAStuckAlertHookHoldsUpNoCallAndLosesNoKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck, alerts := make(chan struct{}), 0
		g := newRig(t, ratelimit.WithAlert(time.Hour, func(ratelimit.Event) {
			<-stuck
			if alerts++; alerts == 1 {
				panic("the pager is broken")
			}
		}))
		b := g.Bucket("b", ratelimit.PerDay(1))
		refuseAll := func() {
			for i := range 3000 {
				b.Allow(strconv.Itoa(i / 2))
			}
		}
		refuseAll()
		close(stuck)
		synctest.Wait()
		assert.Equal(t, 1024, alerts)
		refuseAll()
		synctest.Wait()
		assert.Equal(t, 1500, alerts)
		assert.Contains(t, g.log.String(), "the pager is broken")
	})
}

func TestBeingShedDoesNotHideTheAlertForRunningOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var alerts []ratelimit.Event
		g := newRig(t, ratelimit.WithAlert(time.Hour, func(e ratelimit.Event) { alerts = append(alerts, e) }))
		k := g.Bucket("b", ratelimit.PerDay(5)).For("k")
		ctx, cancel := context.WithCancel(t.Context())
		for _, draw := range []ratelimit.Draw{k.ShedBelow(0.4), k} {
			for range 10 {
				_, _ = g.Take(ctx, draw)
			}
		}
		cancel()
		synctest.Wait()
		require.Len(t, alerts, 2)
		assert.Equal(t, []ratelimit.Reason{ratelimit.Shed, ratelimit.Exhausted}, []ratelimit.Reason{alerts[0].Reason, alerts[1].Reason})
		assert.NoError(t, alerts[0].Context().Err(), "the hook may outlast the request")
	})
}

func TestAnEventGivesItsCallsContextCostAndQuota(t *testing.T) {
	type trace struct{}
	var heard []ratelimit.Event
	g := newRig(t, ratelimit.WithObserver(func(e ratelimit.Event) { heard = append(heard, e) }))
	limit := ratelimit.PerSecond(10)
	k := g.Bucket("b", limit).For("k")
	ctx := context.WithValue(t.Context(), trace{}, "span")
	_, _ = g.Take(ctx, k.Cost(3), k.Cost(4))
	_, _ = g.TakeBatch(ctx, k.Cost(5))

	require.Len(t, heard, 3)
	assert.Equal(t, context.Background(), heard[0].Context())
	assert.Zero(t, heard[0].Quota())
	for i, cost := range []int{7, 5} {
		e := heard[i+1]
		assert.Equal(t, "span", e.Context().Value(trace{}))
		assert.Equal(t, cost, e.Cost)
		assert.Equal(t, ratelimit.Quota{Bucket: "b", Limit: limit, Used: 7, Remaining: 3, Reset: 700 * time.Millisecond}, e.Quota())
	}
}
