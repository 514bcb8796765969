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
	bucket       *Bucket
	limiter      *Limiter // the bucket's, or nil if the options are not valid
	plan         *plan    // the limit that the draw brings, or nil
	holdsOrSheds bool     // hold or shed is set
	joined       bool     // the key is several parts, as key.Join writes them
	hold         time.Duration
	shed         float64
	fault        *error // why the limit that was passed to Under is not valid, or nil
}

// For returns a draw of one token for a key. A key may have several parts, which
// do not run together: ("a:b", "c") and ("a", "b:c") differ. An empty key is a key
// like any other. A draw from a nil bucket makes its call an error.
func (b *Bucket) For(key ...string) Draw { return b.forKey(key, (*Bucket).forParts) }

// forKey handles a key of one part. It gets forParts as an argument, instead of calling it by name,
// because the compiler then inlines all of For.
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

// ShedBelow returns a draw that leaves the last tokens to more important calls. It is admitted only
// if the given share of the burst, rounded to the nearest token, is still left after it. Otherwise
// it is refused as [Shed]. The default share is 0. One outside 0 to 1 makes the call an error.
func (d Draw) ShedBelow(share float64) Draw {
	if o := d.opts; o != nil {
		d.opts = o.with(o.hold, share)
	}
	return d
}

// HoldUpTo returns a draw that may wait for its tokens; by default a draw never waits. If the tokens
// will come within limit, and before the context's deadline, the call waits and is then admitted.
// Otherwise it is refused at once. Pass [Forever] to wait as long as the context allows.
//
// Waiting calls are admitted in order of arrival. If the context of one ends, that call returns
// the context's error, and the calls behind it move up.
//
// In a shared store, a call reserves its tokens only when its turn is within 5 s. Until
// then other servers can take them, so it may wait longer, or be refused after all.
func (d Draw) HoldUpTo(limit time.Duration) Draw {
	if o := d.opts; o != nil {
		d.opts = o.with(limit, o.shed)
	}
	return d
}

// Forever is for [Draw.HoldUpTo]. It lets a call wait as long as its context allows.
const Forever time.Duration = 1<<63 - 1

// with returns o with another hold and share.
func (o *drawOptions) with(hold time.Duration, shed float64) *drawOptions {
	want := *o
	want.holdsOrSheds, want.hold, want.shed = true, hold, shed
	return want.intern()
}

// recentOptions caches the options of recent draws. A program uses only a few different ones,
// so HoldUpTo and ShedBelow rarely allocate.
type recentOptions struct {
	all  [8]atomic.Pointer[drawOptions]
	made atomic.Uint32 // how many have been made, which picks the slot for the next
}

// intern returns options that equal o, from the cache if it has them. o must be the caller's
// own copy, as intern sets its limiter.
func (o *drawOptions) intern() *drawOptions {
	o.limiter = nil
	if 0 <= o.shed && o.shed <= 1 && o.fault == nil {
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
