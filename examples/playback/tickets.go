package main

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/reuse"
)

const (
	ticketLife    = 15 * time.Minute
	minTicketLife = 5 * time.Minute // a ticket with less left is not handed out again

	playHold        = 500 * time.Millisecond // a play waits this long for room
	prefetchReserve = 0.20                   // a prefetch leaves this share of the burst to plays
)

// A ticket stands in for a signed token that lets a player fetch an episode.
type ticket string

// A refusal is the failure of an item that the limiter did not admit.
type refusal struct{ ratelimit.Decision }

func (r refusal) Error() string { return "refused: " + r.Reason.String() }

// ticketsFor returns a ticket or a refusal for each item. Only the items that
// have no ticket yet reach the limiter, so a repeat is served even at the ceiling.
func (a *api) ticketsFor(ctx context.Context, org string, items []item) []reuse.Result[ticket] {
	keys := make([]reuse.Key, len(items))
	for i, it := range items {
		if it.ViewerRef != "" { // otherwise the key has no parts, and is never reused
			keys[i] = reuse.Key{org, it.ViewerRef, it.Episode, it.Intent, it.Device}
		}
	}
	return a.tickets.GetBatch(ctx, keys, func(ctx context.Context, indexes []int) ([]reuse.Result[ticket], error) {
		draws := make([]ratelimit.Draw, len(indexes))
		for i, index := range indexes {
			draws[i] = a.drawFor(org, items[index])
		}
		decisions, err := a.limiter.TakeBatch(ctx, draws...)
		if err != nil {
			return nil, err
		}
		results := make([]reuse.Result[ticket], len(decisions))
		for i, d := range decisions {
			results[i] = issue(d)
		}
		return results, nil
	})
}

func (a *api) drawFor(org string, it item) ratelimit.Draw {
	draw := a.counters["playback"].For(org)
	if it.Intent == prefetch {
		return draw.ShedBelow(prefetchReserve)
	}
	return draw.HoldUpTo(playHold)
}

func issue(d ratelimit.Decision) reuse.Result[ticket] {
	if !d.Allowed {
		return reuse.Result[ticket]{Err: refusal{d}}
	}
	return reuse.Result[ticket]{Value: ticket(rand.Text()), Expires: time.Now().Add(ticketLife).Truncate(time.Second)}
}
