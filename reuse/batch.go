package reuse

import (
	"context"
	"fmt"
	"sync"
)

// A search is the work of getting one key's value, from the store or from issue. The first call that needs
// the value leads the search. Later calls for the same key follow it: they wait until it is done.
type search[V any] struct {
	id    digest
	index int // the key's index in the leader's batch

	// The leader sets these. Followers read them once done is closed.
	result Result[V]
	final  bool // followers take this result; if false, they try again

	done chan struct{} // made by the first follower, under searches.mu
}

// searches holds the searches that are under way in a cache.
type searches[V any] struct {
	mu   sync.Mutex
	byID map[digest]*search[V]
}

// A batch is one call of GetBatch. It calls lookUp once. It then calls join, lead and await, in that order,
// until every key has a result.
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
	follows *search[V] // nil unless another item leads
}

// lookUp fills in the results that are in memory, and returns an item for each of the other keys.
func (b *batch[V]) lookUp() (pending []item[V]) {
	now := b.memory.now()
	for i, key := range b.keys {
		id := digestOf(key)
		var ok bool
		if b.results[i], ok = b.memory.get(id, now); !ok {
			if pending == nil {
				pending = make([]item[V], 0, len(b.keys)-i)
			}
			pending = append(pending, item[V]{id: id, index: i})
		}
	}
	return pending
}

// join makes each item follow the search that is under way for its key, or starts a search if there is none.
// It returns the searches that it started, which the caller must lead.
func (b *batch[V]) join(pending []item[V]) []*search[V] {
	all, led := make([]search[V], len(pending)), make([]*search[V], 0, len(pending))
	now := b.memory.now()
	b.searches.mu.Lock()
	defer b.searches.mu.Unlock()
	for i := range pending {
		it := &pending[i]
		if it.follows = b.searches.byID[it.id]; it.follows != nil {
			if it.follows.done == nil {
				it.follows.done = make(chan struct{})
			}
			continue
		}
		var ok bool // a search may have finished since lookUp
		if b.results[it.index], ok = b.memory.get(it.id, now); ok {
			continue
		}
		all[i] = search[V]{id: it.id, index: it.index}
		led = append(led, &all[i])
		if it.id != (digest{}) {
			b.searches.byID[it.id] = &all[i]
		}
	}
	return led
}

// lead gets a result for each search in led. It finishes them all, even if issue panics.
func (b *batch[V]) lead(ctx context.Context, led []*search[V], issue issuer[V]) {
	if b.shared != nil {
		b.leadShared(ctx, led, issue)
		return
	}
	defer b.finish(led)
	b.issueFor(ctx, led, issue)
}

// issueFor calls issue once, and sets the result of each search in led. An error is not final if ctx has
// ended, because a follower with a live context may still succeed.
func (b *batch[V]) issueFor(ctx context.Context, led []*search[V], issue issuer[V]) {
	if len(led) == 0 {
		return
	}
	var results []Result[V]
	err := ctx.Err()
	if err == nil {
		indexes := make([]int, len(led))
		for i, s := range led {
			indexes[i] = s.index
		}
		if results, err = issue(ctx, indexes); err == nil && len(results) != len(led) {
			err = fmt.Errorf("reuse: issue returned %d results for %d indexes", len(results), len(led))
		}
	}
	cancelled := ctx.Err() != nil
	for i, s := range led {
		if s.result.Err = err; err == nil {
			s.result = results[i]
		}
		s.final = s.result.Err == nil || !cancelled
	}
}

// finish ends the searches in led. It keeps their results in memory, copies them to the batch, and wakes the followers.
func (b *batch[V]) finish(led []*search[V]) {
	now := b.memory.now()
	for _, s := range led {
		b.results[s.index] = s.result
		b.memory.keep(s.id, s.result, now)
	}
	b.searches.mu.Lock()
	defer b.searches.mu.Unlock()
	for _, s := range led {
		delete(b.searches.byID, s.id)
		if s.done != nil {
			close(s.done)
		}
	}
}

// await waits for the searches that the pending items follow, and fills in their results. It returns the items
// that must try again, because their leader gave up.
func (b *batch[V]) await(ctx context.Context, pending []item[V]) []item[V] {
	again := pending[:0]
	for _, it := range pending {
		switch s := it.follows; {
		case s == nil:
		case !waitClosed(ctx, s.done):
			b.results[it.index].Err = ctx.Err()
		case s.final:
			b.results[it.index] = s.result
		default:
			again = append(again, it)
		}
	}
	return again
}

// waitClosed waits for c to be closed or ctx to be done, and reports whether c is closed.
func waitClosed(ctx context.Context, c <-chan struct{}) bool {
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
