package ratelimit

import (
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/key"
)

// A Draw asks one bucket for tokens, for one key. Make one with [Bucket.For].
// The zero Draw asks for nothing and is skipped.
type Draw struct {
	// The compiler keeps a value of up to four words in registers.
	opts *drawOptions
	key  string
	cost int
}

// drawOptions holds a Draw's bucket, limit, hold and shed settings. Draws share it by
// pointer, so that a Draw fits in registers. It does not change once made.
type drawOptions struct {
	bucket  *Bucket
	limiter *Limiter // the bucket's, or nil if the options are not valid
	plan    *plan    // the limit that the draw brings, or nil
	special bool     // hold or shed is set
	joined  bool     // the key is several parts, as key.Join writes them
	hold    time.Duration
	shed    float64
	fault   *error // of a limit that the draw could not bring
}

// For returns a draw of one token for a key. A key may have several parts, which
// do not run together: ("a:b", "c") and ("a", "b:c") differ. An empty key is a key
// like any other. A draw from a nil bucket makes its call an error.
func (b *Bucket) For(key ...string) Draw { return b.forKey(key, (*Bucket).forParts) }

// forKey is given forParts as an argument because the compiler then inlines all of For.
func (b *Bucket) forKey(key []string, otherwise func(*Bucket, []string) Draw) Draw {
	if len(key) == 1 && b != nil {
		return Draw{&b.onePart, key[0], 1}
	}
	return otherwise(b, key)
}

func (b *Bucket) forParts(parts []string) Draw {
	switch {
	case b == nil:
		return Draw{opts: &noBucket}
	case len(parts) == 0:
		return Draw{&b.onePart, "", 1}
	}
	return Draw{&b.manyParts, key.Join(parts), 1}
}

// noBucket is the options of a draw from a nil bucket, such as the bucket of a plan
// that a map lacks.
var noBucket = drawOptions{bucket: new(Bucket)}

// Cost returns d with a cost of n tokens. A cost of 0 draws nothing and is
// admitted. A negative cost makes the call an error.
func (d Draw) Cost(n int) Draw {
	d.cost = n
	return d
}

// ShedBelow returns a draw that gives way to others. It passes only if the given
// share of the burst, rounded to the nearest token, is still left after it. A share
// outside 0 to 1 makes the call an error.
func (d Draw) ShedBelow(share float64) Draw {
	if o := d.opts; o != nil {
		d.opts = o.with(o.hold, share)
	}
	return d
}

// HoldUpTo returns a draw that may wait for room. If room comes within limit, and
// before the context's deadline, the call takes its place in line, waits and passes.
// Otherwise it is refused at once. Pass [Forever] to wait as long as the context allows.
//
// Calls pass in order of arrival. One whose context ends while it waits returns the
// context's error, and the calls behind it move up.
//
// In a shared store, a call reserves its tokens only when its turn is within 5 s. Until
// then other servers can take them, so it may wait longer, or be refused after all.
func (d Draw) HoldUpTo(limit time.Duration) Draw {
	if o := d.opts; o != nil {
		d.opts = o.with(limit, o.shed)
	}
	return d
}

// Forever is the longest hold.
const Forever time.Duration = 1<<63 - 1

// with returns o with another hold and share.
func (o *drawOptions) with(hold time.Duration, shed float64) *drawOptions {
	want := *o
	want.special, want.hold, want.shed = true, hold, shed
	return want.shared()
}

// recentOptions are the options of recent draws. A program uses few, so a draw need not allocate.
type recentOptions struct {
	all  [8]atomic.Pointer[drawOptions]
	made atomic.Uint32 // picks the place for the next
}

// shared returns options like o, which is a copy that it may change, for draws to share.
func (o *drawOptions) shared() *drawOptions {
	if o.limiter = nil; 0 <= o.shed && o.shed <= 1 && o.fault == nil {
		o.limiter = o.bucket.limiter
	}
	kept := &o.bucket.recent
	if o.plan != nil {
		kept = &o.plan.recent
	}
	if kept.Load() == nil {
		kept.CompareAndSwap(nil, new(recentOptions))
	}
	recent := kept.Load()
	for i := range recent.all {
		if known := recent.all[i].Load(); known != nil && *known == *o {
			return known
		}
	}
	made := new(*o)
	recent.all[recent.made.Add(1)%uint32(len(recent.all))].Store(made)
	return made
}

func (d Draw) sheds() bool { return d.opts != nil && d.opts.shed > 0 }
