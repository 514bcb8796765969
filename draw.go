package ratelimit

import (
	"hash/maphash"
	"time"

	"github.com/ratelimit/ratelimit/internal/store"
)

// A Draw asks one bucket for tokens, for one key. Make one with [Bucket.For].
// The zero Draw asks for nothing and is skipped.
type Draw struct {
	// Four words are the most that the compiler keeps in registers.
	marks *marks
	key   string
	cost  int
}

// marks are what many draws have in common. They do not change once made.
type marks struct {
	bucket *Bucket
	joined bool // the key is several parts, as store.Join makes them
	quick  bool // see Limiter.quick
	hold   time.Duration
	shed   float64
}

// For returns a draw of one token for a key. A key may have several parts, which
// do not run together: ("a:b", "c") and ("a", "b:c") differ. An empty key is a key
// like any other. A draw from a nil bucket makes the call an error.
func (b *Bucket) For(key ...string) Draw {
	if len(key) == 1 && b != nil {
		return Draw{&b.onePart, key[0], 1}
	}
	return b.forParts(key)
}

func (b *Bucket) forParts(key []string) Draw {
	switch {
	case b == nil:
		return Draw{marks: &noBucket}
	case len(key) == 0:
		return Draw{&b.onePart, "", 1}
	}
	return Draw{&b.manyParts, store.Join(key), 1}
}

// noBucket marks a draw from a nil bucket, such as that of a plan that a map lacks.
var noBucket = marks{bucket: new(Bucket)}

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
	if m := d.marks; m != nil {
		d.marks = m.with(m.hold, share)
	}
	return d
}

// HoldUpTo returns d marked to wait for room. If room comes within limit, and
// before the context's deadline, the call takes its place in line, waits and
// passes. Otherwise it is refused at once. Pass [Forever] to wait as long as the
// context allows.
func (d Draw) HoldUpTo(limit time.Duration) Draw {
	if m := d.marks; m != nil {
		d.marks = m.with(limit, m.shed)
	}
	return d
}

// Forever is the longest hold.
const Forever time.Duration = 1<<63 - 1

// with returns m with another hold and share. A program uses few of those, so
// the bucket's recent ones are reused.
func (m *marks) with(hold time.Duration, shed float64) *marks {
	want, b := marks{bucket: m.bucket, joined: m.joined, hold: hold, shed: shed}, m.bucket
	for i := range b.recent {
		if known := b.recent[i].Load(); known != nil && *known == want {
			return known
		}
	}
	made := new(want)
	b.recent[b.marked.Add(1)%uint32(len(b.recent))].Store(made)
	return made
}

// sheds reports whether d is marked to give way.
func (d Draw) sheds() bool { return d.marks != nil && d.marks.shed > 0 }

// storeKey returns the parts of a draw's key.
func storeKey(key string, joined bool) store.Key {
	if joined {
		return store.Split(key)
	}
	return store.Key{First: key}
}

// locate returns the limit in force for d's key, and the key's hash.
func (d Draw) locate() (*quota, uint64) {
	b := d.marks.bucket
	all, hash := b.quotas.Load(), maphash.String(b.seed, d.key)
	if d.marks.joined {
		hash = ^hash // apart from one part of the same bytes
	}
	if len(all.overrides) > 0 {
		if q := all.overrides[storeKey(d.key, d.marks.joined).First]; q != nil {
			return q, hash
		}
	}
	return all.base, hash
}
