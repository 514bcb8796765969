package storetest_test

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/storetest"
)

// A MapStore is a whole store. One for a database has the same shape, with a
// transaction in place of the mutex.
type MapStore struct {
	mu      sync.Mutex
	entries map[string]entry
	sweepAt int // the size at which expired entries are next removed
}

type entry struct {
	value   []byte
	expires time.Time
}

func NewMapStore() *MapStore { return &MapStore{entries: map[string]entry{}} }

func (s *MapStore) Settings() ratelimit.StoreSettings { return ratelimit.StoreSettings{} }

func (s *MapStore) Update(_ context.Context, keys []string, change func(time.Time, [][]byte) []ratelimit.Write) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, values := time.Now(), make([][]byte, len(keys))
	for i, key := range keys {
		if e := s.entries[key]; e.expires.After(now) {
			values[i] = e.value
		}
	}
	for _, w := range change(now, values) {
		s.entries[keys[w.Index]] = entry{w.Value, now.Add(w.TTL)}
	}
	if len(s.entries) > s.sweepAt {
		maps.DeleteFunc(s.entries, func(_ string, e entry) bool { return !e.expires.After(now) })
		s.sweepAt = 2 * len(s.entries)
	}
	return nil
}

func TestMapStore(t *testing.T) {
	store := NewMapStore()
	storetest.Run(t, func() ratelimit.Store { return store })
}

// Two limiters share their counts through a store of the program's own.
func Example() {
	store := NewMapStore()
	first := ratelimit.New(ratelimit.WithStore(store)).Bucket("exports", ratelimit.PerDay(1))
	second := ratelimit.New(ratelimit.WithStore(store)).Bucket("exports", ratelimit.PerDay(1))

	fmt.Println(first.Allow("acme"), second.Allow("acme"))
	// Output: true false
}
