package ratelimit

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/store"
)

// A Draw asks one bucket for tokens, for one key. Make one with [Bucket.For].
// The zero Draw asks for nothing and is skipped.
type Draw struct {
	bucket *Bucket
	key    store.Key
	cost   int
	hold   time.Duration
	shed   float64
}

// For returns a draw of one token for a key. A key may have several parts, which
// do not run together: ("a:b", "c") and ("a", "b:c") differ. An empty key is a key
// like any other.
func (b *Bucket) For(key ...string) Draw {
	return Draw{bucket: b, key: store.NewKey(key), cost: 1}
}

// Cost returns d with a cost of n tokens. A cost of 0 draws nothing and is
// admitted. A negative cost makes the call an error.
func (d Draw) Cost(n int) Draw {
	d.cost = n
	return d
}

// ShedBelow returns d marked to give way to other draws: it passes only if share
// of the burst, rounded to the nearest token, is still left after it. A share
// outside 0 to 1 makes the call an error.
func (d Draw) ShedBelow(share float64) Draw {
	d.shed = share
	return d
}

// HoldUpTo returns d marked to wait for room. If room comes within limit, and
// before the context's deadline, the call takes its place in line, waits and
// passes. Otherwise it is refused at once. Pass [Forever] to wait as long as the
// context allows.
func (d Draw) HoldUpTo(limit time.Duration) Draw {
	d.hold = limit
	return d
}

// Forever is the longest hold.
const Forever time.Duration = 1<<63 - 1
