//go:build !race

// The race detector makes a sync.Pool drop values at random, so allocations are
// counted only without it.

package ratelimit_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

func TestADirectCallAllocatesNothing(t *testing.T) {
	for _, l := range []*ratelimit.Limiter{ratelimit.New(), ratelimit.New(ratelimit.WithObserver(func(ratelimit.Event) {}))} {
		a, b := l.Bucket("a", ratelimit.PerSecond(1e9)), l.Bucket("b", ratelimit.PerDay(1).FixedWindow())
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			a.Allow("k")
			_, _ = l.Take(context.Background(), a.For("k").ShedBelow(0.1))
			_, _ = l.Take(context.Background(), a.For("k"), a.For("j").Cost(2), b.For("k"))
			d, _ := l.Take(context.Background(), a.For("k").HoldUpTo(time.Second))
			_ = l.Refund(context.Background(), d, a.For("k"))
			_ = l.Charge(context.Background(), a.For("k"))
			_, _ = l.Peek(context.Background(), a.For("k"), b.For("k"))
		}))
	}
}

// A reusedWriter has one header map for all of its requests.
type reusedWriter struct{ header http.Header }

func (w reusedWriter) Header() http.Header       { return w.header }
func (reusedWriter) WriteHeader(int)             {}
func (reusedWriter) Write(p []byte) (int, error) { return len(p), nil }

func TestMiddlewareAllocatesTwice(t *testing.T) {
	l := ratelimit.New()
	var rules []ratelimit.Rule
	w, r := reusedWriter{http.Header{}}, request("GET /", "")
	for _, name := range []string{"a", "b", "c"} {
		rules = append(rules, l.Bucket(name, ratelimit.PerSecond(1e6)).By(l.ClientIP))
		h := l.Middleware(rules...)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) }))
		assert.Equal(t, 2, int(testing.AllocsPerRun(100, func() {
			clear(w.header)
			h.ServeHTTP(w, r)
		})))
	}
}

func TestMiddlewareAllocatesLessUnderAnEverydayLimit(t *testing.T) {
	w, r := reusedWriter{http.Header{}}, request("GET /", "")
	h := ratelimit.PerIP(ratelimit.PerMinute(101), stopped())(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	serve := func() {
		clear(w.header)
		h.ServeHTTP(w, r)
	}
	other := request("GET /", "")
	other.RemoteAddr = "198.51.100.1:1"
	for range 101 { // makes the texts of the figures
		h.ServeHTTP(w, other)
	}
	assert.Equal(t, 1, int(testing.AllocsPerRun(100, serve)), "admitted")
	assert.Equal(t, 3, int(testing.AllocsPerRun(100, serve)), "refused")
}

func TestAChainOfPlansAllocatesNothing(t *testing.T) {
	l, berlin := ratelimit.New(stopped()), zone("Europe/Berlin")
	second, day, month := l.Bucket("second", ratelimit.Unlimited), l.Bucket("day", ratelimit.PerDay(1)), l.Bucket("month", ratelimit.PerMonth(1), ratelimit.WarnAt(0.8))
	ids := strings.Fields("a b c d e f g h i j k l m n o p q r s t")
	takeForAll := func() {
		for i, id := range ids {
			since := noon.Add(time.Duration(i) * time.Hour)
			d, _ := l.Take(context.Background(),
				second.For(id).Under(ratelimit.PerSecond(1000+i)).HoldUpTo(time.Second),
				day.For(id).Under(ratelimit.PerDay(1000).In(berlin)),
				month.For(id).ShedBelow(0.1).Under(ratelimit.PerMonth(1000).From(since).In(berlin)))
			if !d.Allowed {
				t.Error("refused")
			}
		}
	}
	assert.Zero(t, testing.AllocsPerRun(100, takeForAll))
}
