// Package fakestore is a shared store in memory, for tests in fake time.
package fakestore

import (
	"context"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
)

// A Store is a [ratelimit.Store] that answers at once. The zero value is ready for use.
type Store struct {
	Now  func() time.Time          // its clock; nil for the system's
	Node func(group string) string // see [ratelimit.StoreSettings]

	mu      sync.Mutex
	entries map[string]entry
}

type entry struct {
	value   []byte
	expires time.Time
}

// Settings implements [ratelimit.Store].
func (s *Store) Settings() ratelimit.StoreSettings { return ratelimit.StoreSettings{Node: s.Node} }

// Update implements [ratelimit.Store].
func (s *Store) Update(_ context.Context, keys []string, change func(time.Time, [][]byte) []ratelimit.Write) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, values := time.Now(), make([][]byte, len(keys))
	if s.Now != nil {
		now = s.Now()
	}
	if s.entries == nil {
		s.entries = map[string]entry{}
	}
	for i, key := range keys {
		if e := s.entries[key]; e.expires.After(now) {
			values[i] = e.value
		}
	}
	for _, w := range change(now, values) {
		s.entries[keys[w.Index]] = entry{w.Value, now.Add(w.TTL)}
	}
	return nil
}

// A Func is a store with default settings whose Update is that function. Use it to add faults to a [Store].
type Func func(ctx context.Context, keys []string, change func(time.Time, [][]byte) []ratelimit.Write) error

// Settings implements [ratelimit.Store].
func (Func) Settings() ratelimit.StoreSettings { return ratelimit.StoreSettings{} }

// Update calls f.
func (f Func) Update(ctx context.Context, keys []string, change func(time.Time, [][]byte) []ratelimit.Write) error {
	return f(ctx, keys, change)
}
