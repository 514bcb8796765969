package reuse

import (
	"context"
	"crypto/rand"
	"slices"
	"time"
)

const (
	// claimLife is how long a server's claim to issue a key keeps the others
	// waiting, and so the longest wait for a server that has died.
	claimLife = 2 * time.Second

	// maxClaimWait is how long a call waits for one claim after another.
	maxClaimWait = 2 * claimLife

	// The pause between looks at a claimed key doubles from the first to the last.
	firstPause, lastPause = time.Millisecond, 32 * time.Millisecond
)

// leadShared is lead with a store. Claims run out in real time, so it waits by
// the system's clock. It holds no claim while it waits, so servers cannot deadlock.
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

// issueShared issues for led, ends its claims and lands it, even if issue panics.
func (b *batch[V]) issueShared(ctx context.Context, owner string, led []*search[V], issue issuer[V]) {
	defer b.finish(led)
	defer b.shared.publish(owner, b.keys, led)
	b.issueFor(ctx, led, issue)
}
