package reuse

import (
	"context"
	"crypto/rand"
	"slices"
	"time"
)

const (
	// A server stores a claim on a key to say that it is issuing the value. Other servers wait while the claim
	// lasts. claimLife is how long that is, and so how long a server that has died can delay the others.
	claimLife = 2 * time.Second

	// maxClaimWait is how long a call waits in all, if it finds one claim after another. It then issues the value itself.
	maxClaimWait = 2 * claimLife

	// A call polls a key that another server has claimed. The pause doubles from firstPause up to lastPause.
	firstPause, lastPause = time.Millisecond, 32 * time.Millisecond
)

// leadShared does the work of lead for a cache that has a store. It claims the keys, issues the values for the
// claims that it got, and polls the keys that other servers have claimed.
//
// It holds no claim while it waits, so servers cannot deadlock. It waits by the system's clock, because claims
// expire in real time.
func (b *batch[V]) leadShared(ctx context.Context, led []*search[V], issue issuer[V]) {
	defer func() { b.finish(led) }()
	owner, start := rand.Text(), time.Now()
	for pause := firstPause; len(led) > 0; pause = min(2*pause, lastPause) {
		found, mine, busy := b.shared.claim(owner, b.keys, led)
		if ctx.Err() != nil || time.Since(start) > maxClaimWait {
			mine, busy = merged(mine, busy), nil
		}
		led = busy
		b.finish(found)
		b.issueShared(ctx, owner, mine, issue)
		if len(led) > 0 {
			select {
			case <-time.After(pause):
			case <-ctx.Done():
			}
		}
	}
}

// merged returns the searches of a and b in the order of their keys.
func merged[V any](a, b []*search[V]) []*search[V] {
	all := slices.Concat(a, b)
	slices.SortFunc(all, func(x, y *search[V]) int { return x.index - y.index })
	return all
}

// issueShared issues the values for led. It then publishes them, releases the claims and finishes the searches,
// even if issue panics.
func (b *batch[V]) issueShared(ctx context.Context, owner string, led []*search[V], issue issuer[V]) {
	defer b.finish(led)
	defer b.shared.publish(owner, b.keys, led)
	b.issueFor(ctx, led, issue)
}
