package client_test

import (
	"maps"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/client"
)

const (
	send      = `POST /v1/notifications {"include_external_ids":["a"]}`
	toAll     = `POST /v1/notifications {"included_segments":["All","New"]}`
	toTag     = `POST /v1/notifications {"tag":"vip"}`
	read      = `GET /v1/notifications/17`
	otherKey  = "Authorization: two"
	otherHost = `POST http://other.test/v1/notifications {}`
)

// named are the header styles that name buckets.
var named = map[string][]ratelimit.Option{
	"default": nil,
	"IETF":    {ratelimit.WithHeaders(ratelimit.HeadersIETF)},
}

func standardPolicy() ratelimit.Policy {
	return ratelimit.DefaultPolicy(func(r *http.Request) (ratelimit.Caller, error) {
		return ratelimit.Caller{Key: r.Header.Get("Authorization")}, nil
	})
}

func enforce(p ratelimit.Policy, options ...ratelimit.Option) http.Handler {
	return ratelimit.New(options...).Enforce(p).Handler(answer(200))
}

// exhaust repeats a call until it is refused.
func exhaust(t *testing.T, tr *client.Transport, line string) {
	t.Helper()
	for range 100 {
		got := call(tr, request(line))
		require.NoError(t, got.err)
		if got.status == http.StatusTooManyRequests {
			return
		}
	}
	require.Fail(t, "never refused", line)
}

// The limits in these tests refill slower than MaxWait, so a paused call gives up at once.
func paused(t *testing.T, tr *client.Transport, line string, headers ...string) {
	t.Helper()
	assert.ErrorAs(t, call(tr, request(line, headers...)).err, new(*client.WaitError), line)
}

func sent(t *testing.T, tr *client.Transport, line string, headers ...string) {
	t.Helper()
	got := call(tr, request(line, headers...))
	require.NoError(t, got.err, line)
	assert.Zero(t, got.took, line)
}

func TestARefusalPausesItsCounterAndNoOther(t *testing.T) {
	slow := ratelimit.PerHour(10)
	for name, c := range map[string]struct {
		tighten      func(*ratelimit.Policy)
		refused      string
		paused, sent []string
		allKeys      bool
	}{
		"send": {
			tighten: func(p *ratelimit.Policy) { p.Send = slow }, refused: send,
			paused: []string{send, `POST /v1/notifications {"tag":""}`, "DELETE /v1/notifications/3"},
			sent:   []string{read, toAll, toTag, otherHost},
		},
		"read": {
			tighten: func(p *ratelimit.Policy) { p.Read = slow }, refused: read,
			paused: []string{"GET /v1/notifications/abc", "HEAD /v1/apps", "GET http://API.test/v1/apps"},
			sent:   []string{send, toAll},
		},
		"broadcast": {
			tighten: func(p *ratelimit.Policy) { p.Broadcast = slow.WithBurst(3) }, refused: toAll,
			paused: []string{toAll, toTag},
			sent:   []string{send, read},
		},
		"audience": {
			tighten: func(p *ratelimit.Policy) { p.Audience = slow.WithBurst(3) }, refused: toAll,
			paused: []string{toAll, `POST /v1/notifications {"Included_Segments":[" new","ALL"],"url":"x"}`},
			sent:   []string{send, read, toTag, `POST /v1/notifications {"tag":["All","New"]}`},
		},
		"ip": {
			tighten: func(p *ratelimit.Policy) { p.IP = slow }, refused: send, allKeys: true,
			paused: []string{send, read, toAll},
			sent:   []string{otherHost},
		},
	} {
		for style, options := range named {
			t.Run(name+"/"+style, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					p := standardPolicy()
					c.tighten(&p)
					var tr client.Transport
					serve(&tr, enforce(p, options...))
					exhaust(t, &tr, c.refused)
					for _, line := range c.paused {
						paused(t, &tr, line)
					}
					for _, line := range c.sent {
						sent(t, &tr, line)
					}
					if c.allKeys {
						paused(t, &tr, c.refused, otherKey)
					} else {
						sent(t, &tr, c.refused, otherKey)
					}
				})
			})
		}
	}
}

// delivery has one counter for each group of routes, shared by all keys.
func delivery(options ...ratelimit.Option) http.Handler {
	l, mux := ratelimit.New(options...), http.NewServeMux()
	for name, patterns := range map[string][]string{
		"creatives": {"/v1/creatives", "/v1/creatives/{id}"},
		"videos":    {"/v1/videos"},
		"video":     {"/v1/videos/{id}"},
	} {
		rule := l.Bucket(name, ratelimit.PerHour(5).FixedWindow()).By(func(*http.Request) string { return "acme" })
		for _, pattern := range patterns {
			mux.Handle(pattern, l.Middleware(rule)(answer(200)))
		}
	}
	return mux
}

func TestWithoutBucketNamesEachRouteIsACounter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tr client.Transport
		serve(&tr, delivery(ratelimit.WithHeaders(ratelimit.HeadersOnRefusal)))
		exhaust(t, &tr, "GET /v1/videos/17")
		paused(t, &tr, "GET /v1/videos/6392d91a-b206?fields=all")
		sent(t, &tr, "GET /v1/videos")
		sent(t, &tr, "GET /v2/videos/17")
		sent(t, &tr, "GET /v1/creatives/17")
		sent(t, &tr, "GET /v1/videos/17", "X-API-Key: other")
	})
}

func TestWithoutBucketNamesABroadcastStillDoesNotPauseSends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := standardPolicy()
		p.Broadcast = ratelimit.PerHour(3)
		var tr client.Transport
		serve(&tr, enforce(p, ratelimit.WithHeaders(ratelimit.HeadersOnRefusal)))
		exhaust(t, &tr, toAll)
		paused(t, &tr, toAll)
		sent(t, &tr, send)
	})
}

func TestRoutesThatNameTheSameBucketShareItsPause(t *testing.T) {
	for style, options := range named {
		t.Run(style, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var tr client.Transport
				serve(&tr, delivery(options...))
				sent(t, &tr, "GET /v1/creatives")
				exhaust(t, &tr, "GET /v1/creatives/17")
				paused(t, &tr, "GET /v1/creatives")
				sent(t, &tr, "GET /v1/videos")
			})
		})
	}
}

func TestAccountAndRouteSayWhichCallsShareACounter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := client.Transport{
			Account: func(*http.Request) string { return "acme" },
			Route:   func(r *http.Request) string { return strings.Split(r.URL.Path, "/")[2] },
		}
		serve(&tr, delivery(ratelimit.WithHeaders(ratelimit.HeadersOnRefusal)))
		exhaust(t, &tr, "GET /v1/creatives/intro")
		paused(t, &tr, "GET /v1/creatives", otherKey)
		sent(t, &tr, "GET /v1/videos")
	})
}

func TestACallThatCanNeverPassIsNotRepeatedAndPausesNothing(t *testing.T) {
	for style, options := range map[string][]ratelimit.Option{
		"default":    named["default"],
		"IETF":       named["IETF"],
		"on refusal": {ratelimit.WithHeaders(ratelimit.HeadersOnRefusal)},
		"X":          {xOnly},
	} {
		for name, c := range map[string]struct{ count, used int }{"full": {3, 0}, "in use": {3, 2}, "empty": {3, 3}, "count of 0": {0, 0}} {
			if name == "empty" && (style == "IETF" || style == "X") || name == "in use" && style == "X" {
				continue // other servers send these headers for calls that can pass
			}
			t.Run(style+"/"+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					l := ratelimit.New(options...)
					b := l.Bucket("tickets", ratelimit.PerMinute(c.count))
					h := l.Middleware(func(r *http.Request) ratelimit.Draw {
						return b.For("acme").Cost(int(r.ContentLength))
					})(answer(200))
					spend(h, c.used, "POST / 1")
					var tr client.Transport
					s := serve(&tr, h)
					assert.Equal(t, 429, call(&tr, request("POST / four")).status)
					sent(t, &tr, "POST /")
					assert.Len(t, s.seen(), 2)
				})
			})
		}
	}
}

func TestA429WithTokensLeftAndNoWaitIsBackedOffFrom(t *testing.T) {
	for name, h := range map[string]http.Handler{
		"from a handler behind our middleware": ratelimit.PerIP(ratelimit.PerDay(100))(answer(429)),
		"from another server": http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			maps.Copy(w.Header(), http.Header{"X-Ratelimit-Limit": {"5000"}, "X-Ratelimit-Remaining": {"4000"}, "Cache-Control": {"no-store"}})
			w.WriteHeader(http.StatusTooManyRequests)
		}),
	} {
		synctest.Test(t, func(t *testing.T) {
			var tr client.Transport
			s := serve(&tr, h)
			assert.Greater(t, call(&tr, request("GET /")).took, 3*second, name)
			assert.Len(t, s.seen(), 5, name)
		})
	}
}

func TestTwoPerIPLimitsAreTwoCounters(t *testing.T) {
	for _, options := range named {
		for _, pace := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				mux := http.NewServeMux()
				mux.Handle("/", ratelimit.PerIP(ratelimit.PerMinute(600), options...)(answer(200)))
				mux.Handle("/login", ratelimit.PerIP(ratelimit.PerHour(5), options...)(answer(200)))
				tr := client.Transport{Pace: pace}
				serve(&tr, mux)
				for _, page := range []string{"GET /new", "GET /new", "GET /another"} {
					for range 6 {
						call(&tr, request("POST /login"))
					}
					sent(t, &tr, page)
				}
			})
		}
	}
}
