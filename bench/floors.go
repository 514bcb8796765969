package main

import (
	"hash/maphash"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
)

// floorsTable times the work that no limiter of this kind can leave out.
func floorsTable(selected func(string) bool) string {
	// locked reads the clock, hashes a key, and adds to one of n counters under a lock.
	locked := func(n int) func() op {
		return func() op {
			var mu sync.Mutex
			start, seed, counters := time.Now(), maphash.MakeSeed(), make([]int64, n)
			for i := range counters {
				counters[i] = 1 + rand.Int64N(2)
			}
			return func(i int) bool {
				now, hash := time.Since(start), maphash.String(seed, "203.0.113.7")
				mu.Lock()
				c := &counters[(hash+uint64(i)*0x9e3779b97f4a7c15)>>32*uint64(n)>>32]
				*c |= int64(now)
				right := *c > 0
				mu.Unlock()
				return right
			}
		}
	}
	t := newTable("Work", "Time")
	for _, p := range []path{
		{"read the clock, hash a key, and change a counter under a lock", locked(1)},
		{"the same, with the counter anywhere in 38 MB", locked(scaled(38_000_000 / 8))},
		{"clear a header map and put seven names in it", func() op {
			h, names := http.Header{}, ratelimit.New().HeaderNames()[:7]
			return func(int) bool {
				clear(h)
				for _, name := range names {
					h[name] = names
				}
				return len(h) == 7
			}
		}},
	} {
		if selected(p.name) {
			t.row(p.name, nanoseconds(p.time().ns))
		}
	}
	return t.String()
}
