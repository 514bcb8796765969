package recipes

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
)

// limitStreams wraps the handler stream, so that each API key can have four requests under way at a time.
// keyID returns the ID of the API key that your authentication has accepted.
func limitStreams(l *ratelimit.Limiter, stream http.Handler, keyID func(*http.Request) string) http.Handler {
	streams := l.Bucket("streams", ratelimit.AtOnce(4))
	return l.Middleware(streams.By(keyID))(stream)
}

// runExport runs export once the customer has a free place in exports, a bucket of l with a limit of AtOnce.
func runExport(ctx context.Context, l *ratelimit.Limiter, exports *ratelimit.Bucket, customer string, export func() error) error {
	d, err := l.Take(ctx, exports.For(customer).HoldUpTo(time.Minute))
	if err != nil {
		return err
	}
	if !d.Allowed {
		return errors.New("too many exports are running")
	}
	defer func() { _ = l.Release(ctx, d) }() // if a shared store misses this, the place expires within 30 s
	return export()
}
