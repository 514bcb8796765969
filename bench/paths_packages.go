package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/client"
	"github.com/ratelimit/ratelimit/reuse"
)

// canned is a transport that gives every request the same response.
type canned struct{ response *http.Response }

func (c canned) RoundTrip(*http.Request) (*http.Response, error) { return c.response, nil }

func packagePaths() []path {
	reusing := func(name string, want func(i int) int) path {
		return path{name, func() op {
			cache, expires := reuse.New[int](0, reuse.WithMaxValues(10_000)), time.Now().Add(time.Hour)
			return func(i int) bool {
				issue := func(context.Context) (int, time.Time, error) { return i, expires, nil }
				return must(cache.Get(ctx, reuse.Key{"acme", strconv.Itoa(want(i))}, issue)) == want(i)
			}
		}}
	}
	calling := func(name string, pace bool) path {
		return path{name, func() op {
			w, r := httptest.NewRecorder(), must(http.NewRequest(http.MethodGet, "http://127.0.0.1/api/v1/notifications/7", nil))
			ratelimit.PerIP(ratelimit.PerSecond(hotCount))(handler).ServeHTTP(w, r)
			t := &client.Transport{Base: canned{w.Result()}, Pace: pace}
			return func(int) bool { return must(t.RoundTrip(r)).StatusCode == http.StatusOK } //nolint:bodyclose // it has no body
		}}
	}
	return []path{
		reusing("`reuse`, a repeat", func(i int) int { return i % 100 }),
		reusing("`reuse`, every key new", func(i int) int { return i }),
		calling("`client`, a GET", false),
		calling("`client`, a GET, paced", true),
	}
}
