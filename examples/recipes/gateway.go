package recipes

import (
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"

	"github.com/ratelimit/ratelimit"
)

// meteredProxy returns a proxy to upstream, which reports each response's cost in the header Units-Used.
// Put it behind your authentication. keyID returns the ID of a request's API key.
func meteredProxy(l *ratelimit.Limiter, upstream *url.URL, keyID func(*http.Request) string) http.Handler {
	const estimate = 2000 // the units that a typical request uses
	requests := l.Bucket("requests", ratelimit.PerMinute(60))
	streams := l.Bucket("streams", ratelimit.AtOnce(4))
	units := l.Bucket("units", ratelimit.PerMinute(20_000))

	return l.Middleware(requests.By(keyID), streams.By(keyID))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		draw := units.For(keyID(r))
		d := l.Decide(w, r, draw.Cost(estimate))
		if !d.Allowed {
			return // Decide has written the response
		}
		used := estimate // this stands if no response comes, since the upstream may have done the work
		defer func() {   // deferred, because the proxy panics if the client hangs up
			var err error
			if used < estimate {
				err = l.Refund(r.Context(), d, draw.Cost(estimate-used))
			} else {
				err = l.Charge(r.Context(), draw.Cost(used-estimate))
			}
			if err != nil {
				log.Print(err)
			}
		}()

		proxy := httputil.NewSingleHostReverseProxy(upstream)
		proxy.ModifyResponse = func(resp *http.Response) error {
			if n, err := strconv.Atoi(resp.Header.Get("Units-Used")); err == nil {
				used = n
			}
			return nil
		}
		proxy.ServeHTTP(w, r)
	}))
}

// chargeAfterwards is like meteredProxy, but takes no estimate.
func chargeAfterwards(l *ratelimit.Limiter, upstream *url.URL, keyID func(*http.Request) string) http.Handler {
	units := l.Bucket("units", ratelimit.PerMinute(20_000))

	proxy := httputil.NewSingleHostReverseProxy(upstream)
	proxy.ModifyResponse = func(resp *http.Response) error {
		r := resp.Request // has the context of the client's request
		used, _ := strconv.Atoi(resp.Header.Get("Units-Used"))
		rest := units.For(keyID(r)).Cost(max(used-1, 0)) // the middleware has taken 1 already
		if err := l.Charge(r.Context(), rest); err != nil {
			log.Print(err) // the work is done, so send the response anyway
		}
		return nil
	}
	return l.Middleware(units.By(keyID))(proxy)
}
