// Package reuse answers a repeated request with what was issued for it before: a
// ticket, a signed URL, the ID of a send. Draw from a limiter inside the function
// that issues, and repeats are not counted, even at the ceiling.
package reuse

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/link"
)

// A Key says which requests are identical. Its parts do not run together:
// {"a:b", "c"} and {"a", "b:c"} differ. A cache retains only a hash of it.
//
// A Key with no parts is identical to no other: its value is always issued anew.
type Key []string

// A Result is a value with the time at which it expires, or else an error.
type Result[V any] struct {
	Value   V
	Expires time.Time
	Err     error
}

// A Cache keeps issued values while they have enough life left. Callers share
// those values, and must not modify them.
//
// Make one with [New]. It is safe for concurrent use and needs no closing.
type Cache[V any] struct {
	memory   *memory[V]
	searches searches[V]
	shared   *sharedStore[V] // nil without WithStore
}

// New returns a cache that reuses a value while it has at least minLife left.
// With 0 it does so until the value expires. It panics if minLife is negative; see also [WithStore].
func New[V any](minLife time.Duration, opts ...Option) *Cache[V] {
	need(minLife >= 0, "New(%v): write the life that a value must have left, or 0", minLife)
	s := settings{now: time.Now, maxValues: defaultMaxValues}
	for _, opt := range opts {
		opt(&s)
	}
	c := &Cache[V]{memory: newMemory[V](max(minLife, 1), s)}
	c.searches.byID = map[digest]*search[V]{}
	if s.store != nil {
		err := survivesJSON(reflect.TypeFor[V](), map[reflect.Type]bool{})
		need(err == nil, "cache %q cannot share a %v: %v", s.name, reflect.TypeFor[V](), err)
		c.shared = &sharedStore[V]{link: link.To(s.store), name: s.name, logger: s.logger, memory: c.memory}
	}
	return c
}

// Get returns the value that is kept for key, or else calls issue for a value and
// the time at which it expires. Issue runs on the caller's goroutine, with ctx, and
// must not ask c for the same key.
//
// Identical calls that arrive meanwhile wait, each as long as its own context
// allows, and get the same value or error. An error is never kept. If issue panics,
// or fails once its context is done, one of those that wait issues instead.
func (c *Cache[V]) Get(ctx context.Context, key Key, issue func(context.Context) (V, time.Time, error)) (V, error) {
	if r, ok := c.memory.get(digestOf(key), c.memory.now()); ok {
		return r.Value, nil
	}
	// The clone keeps the caller's key off the heap, so a hit allocates nothing.
	r := c.GetBatch(ctx, []Key{slices.Clone(key)}, func(ctx context.Context, _ []int) ([]Result[V], error) {
		value, expires, err := issue(ctx)
		return []Result[V]{{value, expires, err}}, nil
	})[0]
	return r.Value, r.Err
}

// GetBatch is [Cache.Get] for each of keys, and returns the results in their order.
//
// It calls issue with the indexes, in rising order, of the keys that need a value:
// not those that have one, repeat an earlier key, or are being issued by another
// call. Issue returns a result for each index, or an error for them all. It is
// called again only for keys that another call began and gave up.
func (c *Cache[V]) GetBatch(ctx context.Context, keys []Key, issue func(ctx context.Context, indexes []int) ([]Result[V], error)) []Result[V] {
	b := batch[V]{Cache: c, keys: keys, results: make([]Result[V], len(keys))}
	// A call waits for others only after it has done its own searches, so
	// batches that overlap cannot deadlock.
	for pending := b.lookUp(); len(pending) > 0; pending = b.await(ctx, pending) {
		b.lead(ctx, b.join(pending), issue)
	}
	return b.results
}
