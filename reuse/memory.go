package reuse

import (
	"crypto/sha256"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/key"
)

// A digest is the hash of a Key. The hash is cryptographic, because a client that found a collision would get
// another client's value. A Key with no parts has the zero digest.
type digest [16]byte

func digestOf(k Key) digest {
	if len(k) == 0 {
		return digest{}
	}
	sum := sha256.Sum256(key.AppendParts(make([]byte, 0, 256), k...))
	return digest(sum[:])
}

// A memory holds the values that this process has most recently issued or read from the store.
type memory[V any] struct {
	minLife time.Duration // above 0
	now     func() time.Time
	size    int // the most values to hold, and so the final length of ring

	mu     sync.RWMutex
	values map[digest]kept[V]
	ring   []digest // the keys of the last values, with the oldest at next
	next   int
	swept  int // the index in ring that the sweep checked last
}

type kept[V any] struct {
	value   V
	expires time.Time
	index   int // its index in ring
}

func newMemory[V any](minLife time.Duration, s settings) *memory[V] {
	return &memory[V]{minLife: minLife, now: s.now, size: s.maxValues, values: map[digest]kept[V]{}}
}

// usableFor returns how much longer a value can be reused, or 0.
func (m *memory[V]) usableFor(expires, now time.Time) time.Duration {
	if left := expires.Sub(now); left >= m.minLife {
		return left - m.minLife + 1
	}
	return 0
}

func (m *memory[V]) get(id digest, now time.Time) (Result[V], bool) {
	m.mu.RLock()
	k, ok := m.values[id]
	m.mu.RUnlock()
	if !ok || m.usableFor(k.expires, now) == 0 {
		return Result[V]{}, false
	}
	return Result[V]{Value: k.value, Expires: k.expires}, true
}

// keep adds r if it can be reused. If the memory is at its bound, r replaces the oldest value.
func (m *memory[V]) keep(id digest, r Result[V], now time.Time) {
	if id == (digest{}) || r.Err != nil || m.usableFor(r.Expires, now) == 0 {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.next == len(m.ring) {
		m.ring = append(m.ring, id)
	} else if old := m.ring[m.next]; m.values[old].index == m.next { // unless old has been added again since, at another index
		delete(m.values, old)
	}
	m.values[id] = kept[V]{r.Value, r.Expires, m.next}
	m.ring[m.next], m.next = id, (m.next+1)%m.size

	// Check two entries for each one that is added. The sweep then outruns the additions, and frees the values
	// that can no longer be reused.
	for range 2 {
		m.swept = (m.swept + 1) % len(m.ring)
		if k, ok := m.values[m.ring[m.swept]]; ok && m.usableFor(k.expires, now) == 0 {
			delete(m.values, m.ring[m.swept])
		}
	}
}
