package compat

import (
	"context"
	"flag"
	"maps"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/servertest"
)

var soakFor = flag.Duration("soak", 4*time.Second, "how long TestSoak goes on starting rounds; each fault comes at least once")

// callsInCalm is how many calls a fleet makes in each round before its fault.
const callsInCalm = 100

// TestSoak runs mixed traffic for every family of limit on every store, side by side, while the stores keep failing.
func TestSoak(t *testing.T) {
	fleets := []*fleet{memoryFleet(), redisFleet(t), postgresFleet(t), sqliteFleet(t)}
	idle := libraryGoroutines()

	var wg sync.WaitGroup
	var running atomic.Int64
	for _, f := range fleets {
		running.Add(1)
		wg.Go(func() {
			defer running.Add(-1)
			t.Run(f.name, f.soak)
		})
	}
	for _, f := range fleets { // Connections and tables come with the first calls, and are no leak.
		for running.Load() == int64(len(fleets)) && f.calls.Load() < callsInCalm {
			time.Sleep(10 * time.Millisecond)
		}
	}
	var heaps, goroutines []int
	for len(heaps) < 3 || running.Load() == int64(len(fleets)) {
		time.Sleep(max(*soakFor/60, 250*time.Millisecond))
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		heaps, goroutines = append(heaps, int(m.HeapAlloc/1000)), append(goroutines, runtime.NumGoroutine())
	}
	wg.Wait()

	assertFlat(t, "heap in kB", heaps, 3000)
	assertFlat(t, "goroutines", goroutines, 50)
	servertest.Await(t, "the library's goroutines to end", func() bool { return libraryGoroutines() <= idle })
	runtime.KeepAlive(fleets)
}

// assertFlat compares the first third of the samples with the last. A leak raises even the lowest of the
// last, which a backlog on a busy machine does not.
func assertFlat(t *testing.T, what string, samples []int, slack int) {
	t.Helper()
	first, last := samples[:len(samples)/3], samples[len(samples)-len(samples)/3:]
	t.Logf("%s: %d to %d at first, %d to %d at last", what, slices.Min(first), slices.Max(first), slices.Min(last), slices.Max(last))
	assert.Less(t, slices.Min(last), slices.Max(first)+slack, what)
}

var libraryFrame = regexp.MustCompile(`/ratelimit(\.|/(redisstore|sqlstore|internal/(engine|fleet|intern|link|override))\.)`)

// libraryGoroutines returns how many goroutines the library has started or is running on.
func libraryGoroutines() (n int) {
	stacks := make([]byte, 4<<20)
	for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
		if libraryFrame.MatchString(stack) {
			n++
		}
	}
	return n
}

// soak goes through rounds, each with a fault and a key of its own. The bounds on that key are tight, as it
// is short-lived. Half of the traffic goes to another key, which lasts through all of the rounds.
func (f *fleet) soak(t *testing.T) {
	f.lasting, f.current = f.newLedger("lasting"), f.newLedger("0")
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	stop := func() { cancel(); wg.Wait() }
	defer stop()
	for i := range callers {
		for family := range families {
			wg.Go(func() { f.traffic(ctx, t, i, family) })
		}
	}

	names := slices.Sorted(maps.Keys(f.faults))
	rounds, faults := 0, map[string]int{}
	var sums [len(families)]figures
	for ; !t.Failed() && (time.Since(f.lasting.began) < *soakFor || rounds < max(len(names), 1)); rounds++ {
		awaitMore(t, "calls", &f.calls, callsInCalm)
		if rounds%3 < 2 { // Every third fault meets a key that has tokens left.
			f.drain(t, f.current)
		}
		if len(names) > 0 {
			name := names[rounds%len(names)]
			f.suffer(t, f.faults[name])
			faults[name]++
		}
		f.drain(t, f.current, f.lasting)

		f.turning.Lock()
		ended := f.current
		f.current = f.newLedger(strconv.Itoa(rounds + 1))
		f.turning.Unlock()
		for i, got := range f.check(t, ended) {
			sums[i].add(got)
			// Spent keys would otherwise pile up, until a bucket in memory forgot the lasting one at its bound.
			c := f.newCall(t, f.soakers[0], ended, i)
			c.failed(c.soaker.Reset(c.context(), c.draw))
		}
	}
	stop()

	t.Logf("%d rounds, %d calls, %d fallbacks; faults: %v", rounds, f.calls.Load(), f.fallbacks.Load(), faults)
	for i, got := range f.check(t, f.lasting) {
		t.Logf("%-10s rounds: %v; lasting key: %v", families[i].name, sums[i], got)
		assert.Positive(t, sums[i].admitted, "%s: the store admitted nothing", families[i].name)
	}
}

// suffer brings a fault about, and waits until every limiter is back on the store.
func (f *fleet) suffer(t *testing.T, begin fault) {
	t.Helper()
	if mend := begin(); mend != nil {
		awaitMore(t, "fallbacks", &f.fallbacks, 50)
		mend()
	}
	servertest.Await(t, "the outage to end", func() bool { return f.down.Load() == 0 })
}

func awaitMore(t *testing.T, what string, count *atomic.Int64, more int64) {
	t.Helper()
	more += count.Load()
	servertest.Await(t, "more "+what, func() bool { return count.Load() >= more })
}

// drain has each limiter in turn take large bites of the keys until the store refuses it. So every limit is
// reached however slow the machine is, and limiters that shared nothing would each get all of it.
func (f *fleet) drain(t *testing.T, ledgers ...*ledger) {
	t.Helper()
	var wg sync.WaitGroup
	for _, at := range ledgers {
		for i, family := range families {
			wg.Go(func() {
				deadline := time.Now().Add(patience)
				for _, s := range f.soakers {
					for reached := false; !reached && assert.True(t, time.Now().Before(deadline), "%s is never refused", family.name); {
						c, bite := f.newCall(t, s, at, i), family.limits[1].Burst()/4
						c.take(c.context(), bite, c.draw.Cost(bite))
						defer c.release()
						if reached = c.refused; c.fellBack.Load() {
							time.Sleep(10 * time.Millisecond)
						}
					}
				}
			})
		}
	}
	wg.Wait()
}
