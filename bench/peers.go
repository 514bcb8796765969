package main

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/didip/tollbooth/v8"
	tolllimiter "github.com/didip/tollbooth/v8/limiter"
	"github.com/go-chi/httprate"
	"github.com/sethvargo/go-limiter/httplimit"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit"
)

var ctx = context.Background()

// Every limit is a count per this period: so long that no key refills during a
// run, which would let a library drop it.
const period = 300 * 24 * time.Hour

type middleware = func(http.Handler) http.Handler

// A library is one limiter, set up in the way that its README shows.
type library struct {
	name string
	open func(count int) instance
}

type instance struct {
	take       func(key string) bool
	middleware middleware // by client address; nil if the library has none
	close      func()
}

var ours = library{"ratelimit", func(count int) instance {
	l := ratelimit.New()
	b := l.Bucket("ip", ratelimit.Per(count, period))
	return instance{
		take: func(key string) bool {
			d, err := l.Take(ctx, b.For(key))
			ok(err)
			return d.Allowed
		},
		middleware: l.Middleware(b.By(l.ClientIP)),
	}
}}

var peers = []library{
	{"sethvargo", func(count int) instance {
		store := must(memorystore.New(&memorystore.Config{Tokens: uint64(count), Interval: period}))
		return instance{
			take: func(key string) bool {
				_, _, _, allowed, err := store.Take(ctx, key)
				ok(err)
				return allowed
			},
			middleware: must(httplimit.NewMiddleware(store, httplimit.IPKeyFunc())).Handle,
			close:      func() { ok(store.Close(ctx)) },
		}
	}},
	{"throttled", func(count int) instance {
		// Unbounded, which is faster than the LRU of its README.
		quota := throttled.RateQuota{MaxRate: throttled.PerDuration(count, period), MaxBurst: count - 1}
		l := must(throttled.NewGCRARateLimiterCtx(must(memstore.NewCtx(0)), quota))
		l.SetMaxCASAttemptsLimit(1e6) // or two cores on one key make it give up
		return instance{
			take: func(key string) bool {
				limited, _, err := l.RateLimitCtx(ctx, key, 1)
				ok(err)
				return !limited
			},
			middleware: (&throttled.HTTPRateLimiterCtx{RateLimiter: l, VaryBy: &throttled.VaryBy{RemoteAddr: true}}).RateLimit,
		}
	}},
	{"httprate", func(count int) instance {
		l := httprate.NewRateLimiter(count, period, httprate.WithResponseHeaders(httprate.ResponseHeaders{}))
		r, w := must(http.NewRequest(http.MethodGet, "/", nil)), newWriter()
		return instance{
			take: func(key string) bool { return !l.OnLimit(w, r, key) },
			middleware: httprate.LimitBy(count, period, func(r *http.Request) (string, error) {
				host, _, err := net.SplitHostPort(r.RemoteAddr)
				return httprate.CanonicalizeIP(host), err
			}),
		}
	}},
	{"ulule", func(count int) instance {
		l := ulule.New(ululememory.NewStore(), ulule.Rate{Period: period, Limit: int64(count)})
		return instance{
			take:       func(key string) bool { return !must(l.Get(ctx, key)).Reached },
			middleware: stdlib.NewMiddleware(l).Handler,
		}
	}},
	{"tollbooth", func(count int) instance {
		l := tollbooth.NewLimiter(float64(count)/period.Seconds(), nil).SetBurst(count)
		l.SetIPLookup(tolllimiter.IPLookup{Name: "RemoteAddr"})
		return instance{
			take:       func(key string) bool { return !l.LimitReached(key) },
			middleware: tollbooth.HTTPMiddleware(l),
		}
	}},
	{"x/time/rate", func(count int) instance {
		var mu sync.Mutex
		limiters := map[string]*rate.Limiter{}
		return instance{take: func(key string) bool {
			mu.Lock()
			l := limiters[key]
			if l == nil {
				l = rate.NewLimiter(rate.Limit(float64(count)/period.Seconds()), count)
				limiters[key] = l
			}
			mu.Unlock()
			return l.Allow()
		}}
	}},
}

func (in instance) done() {
	if in.close != nil {
		in.close()
	}
}

// A writer is a ResponseWriter whose header map serves request after request.
type writer struct {
	header http.Header
	status int
}

func newWriter() *writer { return &writer{header: http.Header{}} }

func (w *writer) Header() http.Header       { return w.header }
func (w *writer) WriteHeader(status int)    { w.status = status }
func (*writer) Write(p []byte) (int, error) { return len(p), nil }

// SetReadDeadline is here because a server's writer has it.
func (*writer) SetReadDeadline(time.Time) error { return nil }

// serve returns the status with which h answers r.
func (w *writer) serve(h http.Handler, r *http.Request) int {
	clear(w.header)
	w.status = 0
	h.ServeHTTP(w, r)
	return w.status
}

var handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })
