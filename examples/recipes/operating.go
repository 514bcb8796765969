package recipes

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
)

// raiseForADay lets one customer make 500 requests a second in the bucket rate, for 24 hours.
func raiseForADay(ctx context.Context, rate *ratelimit.Bucket, customer string) error {
	return rate.Override(ctx, customer, ratelimit.PerSecond(500), time.Now().Add(24*time.Hour))
}

// tryLimit returns api behind a limit that refuses nobody, but logs whom it would have refused.
// keyID returns the ID of a request's API key, which unlike the API key itself is safe to log.
func tryLimit(l *ratelimit.Limiter, api http.Handler, keyID func(*http.Request) string, logger *slog.Logger) http.Handler {
	trial := l.Bucket("trial", ratelimit.PerMinute(600), ratelimit.Shadow())
	l.Observe(func(e ratelimit.Event) {
		if e.Kind == ratelimit.EventWouldRefuse {
			logger.Info("would refuse", "bucket", e.Bucket.Name(), "key_id", e.Key()[0])
		}
	})
	return l.Middleware(trial.By(keyID))(api)
}

// tellSales returns an option for ratelimit.New, for a limiter whose keys are customers' IDs.
// It calls tell at most once a day for each customer who runs out of a limit.
func tellSales(tell func(message string)) ratelimit.Option {
	return ratelimit.WithAlert(24*time.Hour, func(e ratelimit.Event) {
		tell(e.Key()[0] + " has reached its " + e.Bucket.Name() + " limit")
	})
}
