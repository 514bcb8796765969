package recipes

import (
	"net/http"

	"github.com/ratelimit/ratelimit"
)

// limitAPI returns api behind authentication and three limits.
// authenticate is your own middleware, which answers a missing or wrong API key with 401.
// keyID returns the ID of the API key that authenticate has accepted for a request.
func limitAPI(l *ratelimit.Limiter, api http.Handler, authenticate func(http.Handler) http.Handler,
	keyID func(*http.Request) string) http.Handler {
	anonymous := l.Bucket("anonymous", ratelimit.PerMinute(120))
	ip := l.Bucket("ip", ratelimit.PerMinute(6000), ratelimit.CountRefused())
	key := l.Bucket("key", ratelimit.PerSecond(50).WithBurst(100))

	limitValidCallers := l.Middleware(ip.By(l.ClientIP), key.By(keyID))
	limitBadCredentials := l.CountUnauthorized(anonymous.By(l.ClientIP))
	return limitBadCredentials(authenticate(limitValidCallers(api)))
}

// limitRoutes returns api with a higher cost for searches, and an extra limit on one route.
func limitRoutes(l *ratelimit.Limiter, api http.Handler, keyID func(*http.Request) string) http.Handler {
	credits := l.Bucket("credits", ratelimit.PerMinute(600))
	invitations := l.Bucket("invitations", ratelimit.PerHour(50))

	priced := func(r *http.Request) ratelimit.Draw {
		if r.URL.Query().Has("search") {
			return credits.For(keyID(r)).Cost(10)
		}
		return credits.For(keyID(r))
	}
	return l.Middleware(priced, invitations.By(keyID).On("POST /invitations"))(api)
}
