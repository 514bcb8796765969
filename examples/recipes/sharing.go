package recipes

import (
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
)

// limitFleet limits api with counts that all servers on store share.
// keyID returns the ID of the API key that your authentication has accepted.
func limitFleet(store ratelimit.Store, api http.Handler, keyID func(*http.Request) string) http.Handler {
	l := ratelimit.New(ratelimit.WithStore(store))
	rate := l.Bucket("rate", ratelimit.PerSecond(50).WithBurst(100))
	// Text messages cost money, so while the store is down they get a 503 and are not counted in memory.
	texts := l.Bucket("texts", ratelimit.PerDay(200).In(time.UTC), ratelimit.InOutage(ratelimit.OutageFail))

	return l.Middleware(rate.By(keyID), texts.By(keyID).On("POST /texts"))(api)
}
