package reuse

import (
	"crypto/sha256"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/ratelimit/ratelimit/internal/store"
)

// A digest stands for a key. It is cryptographic, because a client that found a
// collision would be given another's value. A Key with no parts has the zero digest.
type digest [16]byte

func digestOf(key Key) digest {
	if len(key) == 0 {
		return digest{}
	}
	sum := sha256.Sum256(store.AppendParts(make([]byte, 0, 256), key...))
	return digest(sum[:])
}

// A memory holds the values that this process has seen last.
//
// Otter clears away those that are spent, but the bound is kept here: a full otter
// turns new keys away in favour of old ones, and a repeat mostly follows at once.
type memory[V any] struct {
	values  *otter.Cache[digest, kept[V]]
	minLife time.Duration // above 0
	now     func() time.Time
	written otterClock

	mu   sync.Mutex
	size int      // of the ring, once it has grown
	ring []digest // of the last values, oldest at next
	next int
}

type kept[V any] struct {
	value   V
	expires time.Time
	place   int // in the ring
}

func newMemory[V any](minLife time.Duration, s settings) *memory[V] {
	m := &memory[V]{minLife: minLife, now: s.now, size: s.maxValues}
	m.values = otter.Must(&otter.Options[digest, kept[V]]{
		Clock:    &m.written,
		Executor: func(upkeep func()) { upkeep() },
		ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[digest, kept[V]]) time.Duration {
			return max(m.usableFor(e.Value.expires, time.Unix(0, e.SnapshotAtNano)), 1)
		}),
	})
	return m
}

// usableFor returns how much longer a value can be reused, or 0.
func (m *memory[V]) usableFor(expires, now time.Time) time.Duration {
	if left := expires.Sub(now); left >= m.minLife {
		return left - m.minLife + 1
	}
	return 0
}

func (m *memory[V]) get(id digest, now time.Time) (Result[V], bool) {
	k, ok := m.values.GetIfPresent(id)
	if !ok || m.usableFor(k.expires, now) == 0 {
		return Result[V]{}, false
	}
	return Result[V]{Value: k.value, Expires: k.expires}, true
}

// keep holds on to r if it can be reused, at the bound in place of the oldest value.
func (m *memory[V]) keep(id digest, r Result[V], now time.Time) {
	if id == (digest{}) || r.Err != nil || m.usableFor(r.Expires, now) == 0 {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.written.Store(now.UnixNano())
	if m.next == len(m.ring) {
		m.ring = append(m.ring, id)
	} else if old, ok := m.values.GetEntryQuietly(m.ring[m.next]); ok && old.Value.place == m.next {
		m.values.Invalidate(old.Key)
	}
	m.values.Set(id, kept[V]{r.Value, r.Expires, m.next})
	m.ring[m.next], m.next = id, (m.next+1)%m.size
}

// An otterClock shows the Unix time of the last write, which spares each look-up a
// reading. It never ticks, so otter keeps no goroutine and tidies up as calls go on.
type otterClock struct{ atomic.Int64 }

func (c *otterClock) NowNano() int64                    { return c.Load() }
func (*otterClock) Tick(time.Duration) <-chan time.Time { return nil }
