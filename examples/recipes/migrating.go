package recipes

import (
	"net/http"

	"github.com/ratelimit/ratelimit"
)

// shadowOldLimiter counts each request against the new limit, and leaves the refusing to the old middleware.
func shadowOldLimiter(l *ratelimit.Limiter, old func(http.Handler) http.Handler, next http.Handler) http.Handler {
	perIP := l.Bucket("ip", ratelimit.PerMinute(100).SlidingWindow(), ratelimit.Shadow())
	return l.Middleware(perIP.By(l.ClientIP))(old(next))
}
