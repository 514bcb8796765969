package override

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// The ages of a book. It is due from dueAfter since it was last read, and stale from twice that.
const (
	fresh = iota
	due   // a call has it read in the background
	stale // a call waits for that, because the server is new or has been idle

	dueAfter = 2 * time.Second
)

// freshness says when a book must be read again. Timers move its age on, so that calls need not read the clock.
type freshness struct {
	age atomic.Int32

	reading sync.Mutex    // guards what follows
	done    chan struct{} // of the reading that is under way, or nil
	timers  [2]*time.Timer
}

// IsFresh reports whether a call can do without [Book.Refresh].
func (f *freshness) IsFresh() bool { return f.age.Load() == fresh }

// Refresh has b read again. It waits for that only if b is stale, and returns an error only if ctx ends meanwhile.
// While the store is down, the overrides that were last read stay in force.
func (b *Book[P]) Refresh(ctx context.Context) error {
	b.reading.Lock()
	age := b.age.Load()
	if b.age.CompareAndSwap(due, fresh); age != fresh && b.done == nil {
		b.done = make(chan struct{})
		go b.readInTurn()
	}
	done := b.done
	b.reading.Unlock()
	if age != stale {
		return nil
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *Book[P]) readInTurn() {
	_ = b.Read(context.Background()) // the calls themselves report an outage

	b.reading.Lock()
	defer b.reading.Unlock()
	for i, age := range [...]int32{due, stale} {
		if b.timers[i] != nil {
			b.timers[i].Stop()
		}
		b.timers[i] = time.AfterFunc(time.Duration(age)*dueAfter, func() { b.age.Store(age) })
	}
	b.age.Store(fresh)
	close(b.done)
	b.done = nil
}

// Read brings b up to date. It reads the index, and then the pages that have changed.
func (b *Book[P]) Read(ctx context.Context) error {
	var latest atomic.Pointer[index]
	err := b.run(ctx, nil, func(_ time.Time, x *index, _ []page) error {
		latest.Store(x)
		return nil
	})
	if err != nil {
		return err
	}
	var changed []int
	b.mu.Lock()
	for n, p := range latest.Load() {
		if p.Stamp != b.pages[n].stamp {
			changed = append(changed, n)
		}
	}
	b.mu.Unlock()
	if changed == nil {
		return nil
	}
	return b.run(ctx, changed, func(time.Time, *index, []page) error { return nil })
}
