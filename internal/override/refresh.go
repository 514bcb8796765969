package override

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// The ages of a book. It is due once dueAfter has passed since it was last read, and stale after
// twice that.
const (
	fresh = iota
	due   // the next call starts a read in the background
	stale // calls wait for a read, because the server is new or has been idle

	dueAfter = 2 * time.Second
)

// freshness tracks when a book must be read again. Timers advance its age, so that calls need not
// read the clock.
type freshness struct {
	age atomic.Int32

	mu      sync.Mutex // guards what follows
	current *reading   // nil if none is under way
	timers  [2]*time.Timer
}

// A reading is one run of [Book.Read] that calls may wait for.
type reading struct {
	done chan struct{}
	err  error // set once it is done
}

// IsFresh reports whether a call can do without [Book.Refresh].
func (f *freshness) IsFresh() bool { return f.age.Load() == fresh }

// Refresh starts a read of b if one is needed. It waits for the read only if b is stale, and then
// returns the error of ctx or of the store. While the store is down, the overrides that were last
// read stay in force.
func (b *Book[P]) Refresh(ctx context.Context) error {
	f := &b.freshness
	f.mu.Lock()
	age := f.age.Load()
	if f.age.CompareAndSwap(due, fresh); age != fresh && f.current == nil {
		f.current = &reading{done: make(chan struct{})}
		go func() { f.finish(b.Read(context.Background())) }()
	}
	r := f.current
	f.mu.Unlock()
	if age != stale {
		return nil
	}
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// finish ends the current reading. Even one that failed makes the book fresh, so that calls do not each try again.
func (f *freshness) finish(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, age := range [...]int32{due, stale} {
		if f.timers[i] != nil {
			f.timers[i].Stop()
		}
		f.timers[i] = time.AfterFunc(time.Duration(age)*dueAfter, func() { f.age.Store(age) })
	}
	f.age.Store(fresh)
	f.current.err = err
	close(f.current.done)
	f.current = nil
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
