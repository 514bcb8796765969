package recipes

import (
	"net/http"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
)

// protectCapacity keeps api to 2,000 requests a second, from all clients together.
func protectCapacity(l *ratelimit.Limiter, api http.Handler) http.Handler {
	capacity := l.Bucket("capacity", ratelimit.PerSecond(2000))

	return l.Middleware(func(r *http.Request) ratelimit.Draw {
		draw := capacity.For() // with no key, everybody shares one count
		if strings.HasPrefix(r.URL.Path, "/prefetch/") {
			return draw.ShedBelow(0.20) // refuse these rather than touch the last 20 % of the tokens
		}
		return draw.HoldUpTo(500 * time.Millisecond) // let these wait for a token rather than be refused
	})(api)
}
