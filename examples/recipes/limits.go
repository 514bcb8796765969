package recipes

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit"
)

// newMailLimit returns a function that says whether a customer may send a message to so many
// recipients now. If not, wait is the time until they may, or 0 if the message is too large ever to pass.
func newMailLimit(l *ratelimit.Limiter) func(ctx context.Context, customer string, recipients int) (ok bool, wait time.Duration, err error) {
	messages := l.Bucket("messages", ratelimit.PerSecond(5).WithBurst(20))
	daily := l.Bucket("recipients", ratelimit.PerDay(10_000).In(time.UTC)) // all come back at midnight

	return func(ctx context.Context, customer string, recipients int) (bool, time.Duration, error) {
		d, err := l.Take(ctx, messages.For(customer), daily.For(customer).Cost(recipients))
		return d.Allowed, d.RetryAfter, err
	}
}
