// Package reuse answers a repeated request with the value that was issued for it the first time, such as a
// ticket or a signed URL.
//
// You give a [Cache] a function that issues a new value. The cache calls that function only when it has no
// value to reuse. If you take tokens from a limiter inside the function, repeats cost nothing, and they are
// served even when the client has no tokens left.
package reuse

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/link"
)

// A Key lists everything that makes two requests identical. Start it with the tenant, so that one tenant
// cannot get another's value. The parts are kept separate: {"a:b", "c"} and {"a", "b:c"} are different keys.
// A cache keeps only a hash of a Key.
//
// A Key with no parts matches no other, so each request that has one gets a new value.
type Key []string

// A Result is the outcome for one key of [Cache.GetBatch]: a value and the time at which it expires, or an error.
type Result[V any] struct {
	Value   V
	Expires time.Time // if it is zero, the value is returned but not kept for reuse
	Err     error     // if it is not nil, the key failed and nothing is kept
}

// A Cache keeps issued values, and hands them out again until they are close to expiry. Callers get the same
// value and not a copy, so they must not modify it.
//
// Make a Cache with [New]. It is safe for concurrent use and needs no closing.
type Cache[V any] struct {
	memory   *memory[V]
	searches searches[V]
	shared   *sharedStore[V] // nil without WithStore
}

// New returns a cache that reuses each value while at least minLife remains before the value expires. If minLife
// is 0, the cache reuses a value until it expires. By default the cache keeps up to 100,000 values, in this
// process's memory only.
//
// New panics if minLife is negative, or if [WithStore] is given and V cannot be stored as JSON.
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

// Get returns the value that the cache has for key. If there is none to reuse, Get calls issue, which returns a
// new value and the time at which it expires. Get calls issue on the caller's goroutine, with ctx. The issue
// function must not ask c for the same key, because it would wait for itself.
//
// Calls for the same key that arrive meanwhile wait, and get the same value or error. A call stops waiting when
// its own context ends, and returns that context's error. Errors are not cached. If issue panics, or fails after
// its context has ended, one of the waiting calls runs its own issue function instead.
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

// GetBatch does what [Cache.Get] does for each of keys, and returns the results in the order of the keys.
//
// It calls issue with the indexes of the keys that need a new value, in ascending order. It leaves out a key
// that has a value already, that repeats an earlier key, or that another call is issuing. The issue function
// must return one Result for each index, in the same order. A Result with Err set fails that key alone. An
// error from issue fails all the keys that issue was given.
//
// GetBatch calls issue again only for keys that another call began to issue and did not finish.
func (c *Cache[V]) GetBatch(ctx context.Context, keys []Key, issue func(ctx context.Context, indexes []int) ([]Result[V], error)) []Result[V] {
	b := batch[V]{Cache: c, keys: keys, results: make([]Result[V], len(keys))}
	// A call finishes the searches that it leads before it waits for any others, so batches that overlap
	// cannot deadlock.
	for pending := b.lookUp(); len(pending) > 0; pending = b.await(ctx, pending) {
		b.lead(ctx, b.join(pending), issue)
	}
	return b.results
}
