// Package keymap is a map with string keys that is built once and then only read. The limiter uses
// it for local overrides.
//
// Like package table, it tells keys apart by a seeded 64-bit hash alone. So a look-up in a large
// map reads main memory once, where a Go map reads it three times.
package keymap

import (
	"hash/maphash"
	"iter"
)

// A Map is a hash table with linear probing, at most half full. Make one with [New].
// A nil Map is empty.
type Map[V any] struct {
	seed  maphash.Seed
	slots []slot[V]
	all   []entry[V]
}

type entry[V any] struct {
	key   string
	value *V
}

type slot[V any] struct {
	hash  uint64
	value *V // nil if the slot is empty
}

// New returns a map with room for n keys.
func New[V any](n int) *Map[V] {
	return &Map[V]{seed: maphash.MakeSeed(), slots: make([]slot[V], 2*n+1), all: make([]entry[V], 0, n)}
}

// Add adds a key and its value. The key must be new, the value must not be nil, and m must have
// room.
func (m *Map[V]) Add(key string, value *V) {
	sl, hash := m.find(key)
	*sl, m.all = slot[V]{hash, value}, append(m.all, entry[V]{key, value})
}

// Get returns the value of a key, or nil.
func (m *Map[V]) Get(key string) *V {
	if m == nil {
		return nil
	}
	sl, _ := m.find(key)
	return sl.value
}

// find returns the slot that holds a key, or the empty one where it belongs.
func (m *Map[V]) find(key string) (*slot[V], uint64) {
	hash := maphash.String(m.seed, key)
	for i := hash >> 32 * uint64(len(m.slots)) >> 32; ; i++ {
		if i == uint64(len(m.slots)) {
			i = 0
		}
		if sl := &m.slots[i]; sl.hash == hash || sl.value == nil {
			return sl, hash
		}
	}
}

// Len returns how many keys m has.
func (m *Map[V]) Len() int {
	if m == nil {
		return 0
	}
	return len(m.all)
}

// All yields each key of m and its value.
func (m *Map[V]) All() iter.Seq2[string, *V] {
	return func(yield func(string, *V) bool) {
		for i := range m.Len() {
			if !yield(m.all[i].key, m.all[i].value) {
				return
			}
		}
	}
}
