package recipes

import (
	"net/http"

	"github.com/ratelimit/ratelimit"
)

// limitBehindBalancer limits each client of api, when all requests come through a load balancer
// that has a private address and appends the client's to X-Forwarded-For.
func limitBehindBalancer(api http.Handler) http.Handler {
	trust := ratelimit.WithTrustedProxies(ratelimit.PrivateRanges()...) // ratelimit.New takes this too
	return ratelimit.PerIP(ratelimit.PerMinute(600), trust)(api)
}
