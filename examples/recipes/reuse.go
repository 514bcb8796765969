package recipes

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/reuse"
)

// A refusedError is for the handler to turn into a 429 with Retry-After.
type refusedError struct{ RetryAfter time.Duration }

func (refusedError) Error() string { return "too many new tickets" }

// newTicketIssuer returns a function that gets a viewer's ticket. sign is your function that makes one.
func newTicketIssuer(
	l *ratelimit.Limiter, sign func(tenant, viewer string, expires time.Time) string,
) func(ctx context.Context, tenant, viewer string) (string, error) {
	playback := l.Bucket("playback", ratelimit.PerMinute(600))
	tickets := reuse.New[string](5 * time.Minute) // not a lifetime: a ticket is reused while it has this long left

	return func(ctx context.Context, tenant, viewer string) (string, error) {
		return tickets.Get(ctx, reuse.Key{tenant, viewer}, func(ctx context.Context) (string, time.Time, error) {
			// This runs only when there is no ticket to reuse.
			d, err := l.Take(ctx, playback.For(tenant))
			if err != nil {
				return "", time.Time{}, err
			}
			if !d.Allowed {
				return "", time.Time{}, refusedError{d.RetryAfter}
			}
			expires := time.Now().Add(15 * time.Minute)
			return sign(tenant, viewer, expires), expires, nil
		})
	}
}

// ticketsForViewers returns a ticket or an error for each viewer, in order.
func ticketsForViewers(
	ctx context.Context, l *ratelimit.Limiter, playback *ratelimit.Bucket, tickets *reuse.Cache[string],
	sign func(tenant, viewer string, expires time.Time) string, tenant string, viewers []string,
) []reuse.Result[string] {
	keys := make([]reuse.Key, len(viewers))
	for i, viewer := range viewers {
		keys[i] = reuse.Key{tenant, viewer}
	}
	return tickets.GetBatch(ctx, keys, func(ctx context.Context, indexes []int) ([]reuse.Result[string], error) {
		draws := make([]ratelimit.Draw, len(indexes))
		for i := range draws {
			draws[i] = playback.For(tenant)
		}
		decisions, err := l.TakeBatch(ctx, draws...)
		if err != nil {
			return nil, err
		}
		results, expires := make([]reuse.Result[string], len(indexes)), time.Now().Add(15*time.Minute)
		for i, d := range decisions {
			if d.Allowed {
				results[i] = reuse.Result[string]{Value: sign(tenant, viewers[indexes[i]], expires), Expires: expires}
			} else {
				results[i].Err = refusedError{d.RetryAfter}
			}
		}
		return results, nil
	})
}

// newSharedTickets returns a limiter and a cache that both use store.
func newSharedTickets(store ratelimit.Store) (*ratelimit.Limiter, *reuse.Cache[string]) {
	l := ratelimit.New(ratelimit.WithStore(store))
	tickets := reuse.New[string](5*time.Minute, reuse.WithStore(store, "tickets"))
	return l, tickets
}
