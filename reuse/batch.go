package reuse

import (
	"context"
	"fmt"
	"sync"
)

// A flight is the search for one key's value. One call leads it, and identical
// calls wait for it to land.
type flight[V any] struct {
	id    digest
	index int // of the key, in the leader's batch

	// The leader sets these, and the others read them once it has landed.
	result  Result[V]
	settled bool // the result holds for the others too; if not, they try again

	landed chan struct{} // made by the first call that waits, under flights.mu
}

type flights[V any] struct {
	mu   sync.Mutex
	byID map[digest]*flight[V]
}

// A batch is one call of GetBatch.
type batch[V any] struct {
	*Cache[V]
	keys    []Key
	results []Result[V]
}

type issuer[V any] = func(ctx context.Context, indexes []int) ([]Result[V], error)

// An item is a key of a batch that has no result yet.
type item[V any] struct {
	id      digest
	index   int
	follows *flight[V] // nil unless another item leads
}

// lookUp fills in the results that are in memory, and returns the other items.
func (b *batch[V]) lookUp() (open []item[V]) {
	now := b.memory.now()
	for i, key := range b.keys {
		id := digestOf(key)
		var ok bool
		if b.results[i], ok = b.memory.get(id, now); !ok {
			if open == nil {
				open = make([]item[V], 0, len(b.keys)-i)
			}
			open = append(open, item[V]{id: id, index: i})
		}
	}
	return open
}

// join makes each item follow the flight for its key, or starts one. It returns
// those that it started.
func (b *batch[V]) join(open []item[V]) []*flight[V] {
	all, led := make([]flight[V], len(open)), make([]*flight[V], 0, len(open))
	now := b.memory.now()
	b.flights.mu.Lock()
	defer b.flights.mu.Unlock()
	for i := range open {
		it := &open[i]
		if it.follows = b.flights.byID[it.id]; it.follows != nil {
			if it.follows.landed == nil {
				it.follows.landed = make(chan struct{})
			}
			continue
		}
		var ok bool // a flight may have landed since the look-up
		if b.results[it.index], ok = b.memory.get(it.id, now); ok {
			continue
		}
		all[i] = flight[V]{id: it.id, index: it.index}
		led = append(led, &all[i])
		if it.id != (digest{}) {
			b.flights.byID[it.id] = &all[i]
		}
	}
	return led
}

// lead finds a result for each of led and lands it, even if issue panics.
func (b *batch[V]) lead(ctx context.Context, led []*flight[V], issue issuer[V]) {
	if b.shelf != nil {
		b.leadShared(ctx, led, issue)
		return
	}
	defer b.land(led)
	b.issueFor(ctx, led, issue)
}

// issueFor sets the results of led from one call of issue.
func (b *batch[V]) issueFor(ctx context.Context, led []*flight[V], issue issuer[V]) {
	if len(led) == 0 {
		return
	}
	var results []Result[V]
	err := ctx.Err()
	if err == nil {
		indexes := make([]int, len(led))
		for i, f := range led {
			indexes[i] = f.index
		}
		if results, err = issue(ctx, indexes); err == nil && len(results) != len(led) {
			err = fmt.Errorf("reuse: issue returned %d results for %d indexes", len(results), len(led))
		}
	}
	gone := ctx.Err() != nil
	for i, f := range led {
		if f.result.Err = err; err == nil {
			f.result = results[i]
		}
		f.settled = f.result.Err == nil || !gone
	}
}

// land keeps the results of led, and hands them to the batch and to those that wait.
func (b *batch[V]) land(led []*flight[V]) {
	now := b.memory.now()
	for _, f := range led {
		b.results[f.index] = f.result
		b.memory.keep(f.id, f.result, now)
	}
	b.flights.mu.Lock()
	defer b.flights.mu.Unlock()
	for _, f := range led {
		delete(b.flights.byID, f.id)
		if f.landed != nil {
			close(f.landed)
		}
	}
}

// await fills in the results of the flights that open follows. It returns the
// items whose flights were given up.
func (b *batch[V]) await(ctx context.Context, open []item[V]) []item[V] {
	again := open[:0]
	for _, it := range open {
		switch f := it.follows; {
		case f == nil:
		case !closed(ctx, f.landed):
			b.results[it.index].Err = ctx.Err()
		case f.settled:
			b.results[it.index] = f.result
		default:
			again = append(again, it)
		}
	}
	return again
}

// closed waits for c to be closed or ctx to be done, and reports whether c is closed.
func closed(ctx context.Context, c <-chan struct{}) bool {
	select {
	case <-c:
	case <-ctx.Done():
	}
	select {
	case <-c:
		return true
	default:
		return false
	}
}
