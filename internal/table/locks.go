package table

import (
	"math/bits"
	"sync"

	"github.com/ratelimit/ratelimit/internal/rule"
)

const (
	// maxStripes is the most locks that a limiter has. A Stripes has a bit for each.
	maxStripes = 64

	// shardKeys is the most keys in a shard, which bounds the work of one call.
	shardKeys = 4400
)

// Locks guard all the tables of one limiter. A key's hash chooses its lock, whichever table it is
// in. So a chain that draws for one key from several buckets takes only one lock.
type Locks struct {
	stripes []stripeLock
	maxKeys int
	shards  int // in each table; a power of two, and a multiple of len(stripes)
}

type stripeLock struct {
	mu   sync.Mutex
	last int64    // the latest time, on the Mono clock, of any call under this lock
	_    [48]byte // gives each lock a cache line
}

// Stripes is a set of locks. Sets are joined with |.
type Stripes uint64

// NewLocks returns the locks for tables that hold up to maxKeys keys each.
func NewLocks(maxKeys int) Locks {
	shards := 1 << bits.Len(uint((maxKeys-1)/shardKeys))
	return Locks{stripes: make([]stripeLock, min(shards, maxStripes)), maxKeys: maxKeys, shards: shards}
}

// MaxKeys returns the most keys that each table holds.
func (l *Locks) MaxKeys() int { return l.maxKeys }

// Shards returns how many shards each table has.
func (l *Locks) Shards() int { return l.shards }

// Len returns how many locks there are.
func (l *Locks) Len() int { return len(l.stripes) }

// Index returns the number of the lock of the key with this hash.
func (l *Locks) Index(hash uint64) int { return int(l.shardOf(hash) % maxStripes) }

// Of returns the lock of the key with this hash.
func (l *Locks) Of(hash uint64) Stripes { return 1 << (l.shardOf(hash) % maxStripes) }

// shardOf returns the number of a key's shard. It ignores the hash's lowest bit, which a slot sets
// to show that it is in use.
func (l *Locks) shardOf(hash uint64) uint { return uint(hash>>1) & uint(l.shards-1) }

// Lock takes the locks in set, always in the same order. Another call may have read the clock later
// than this one and still got the lock first. Lock then moves now forward to that call's time,
// because a key must never see time run backwards.
func (l *Locks) Lock(set Stripes, now *rule.Time) {
	for ; set != 0; set &= set - 1 {
		s := &l.stripes[bits.TrailingZeros64(uint64(set))]
		if s.mu.Lock(); s.last > now.Mono {
			*now = now.Add(s.last - now.Mono)
		}
	}
}

// Unlock releases the locks in set, which were used at now.
func (l *Locks) Unlock(set Stripes, now *rule.Time) {
	for ; set != 0; set &= set - 1 {
		s := &l.stripes[bits.TrailingZeros64(uint64(set))]
		s.last = now.Mono
		s.mu.Unlock()
	}
}
