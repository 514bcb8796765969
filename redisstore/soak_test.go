package redisstore_test

import (
	"context"
	"flag"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/redisstore/internal/redistest"
)

var soakFor = flag.Duration("soak", 8*time.Second, "how long TestSoak runs")

// The soak's limits alternate between these, of which the first is the larger.
var soakLimits = []ratelimit.Limit{ratelimit.PerSecond(40).WithBurst(400), ratelimit.PerSecond(30).WithBurst(100)}

// A soaker is one limiter under the soak.
type soaker struct {
	*ratelimit.Limiter
	buckets  [2]*ratelimit.Bucket // exact and batched
	crowd    *ratelimit.Bucket    // sees a new key at each call
	admitted *[2][3]atomic.Int64  // by bucket and key; without the calls that fell back
}

// fellBack is the key of a call's *bool in its context.
type fellBack struct{}

func noteFallback(e ratelimit.Event) {
	if flag, ok := e.Context().Value(fellBack{}).(*bool); ok && e.Kind == ratelimit.EventFallback {
		*flag = true
	}
}

func newSoaker(l *ratelimit.Limiter, admitted *[2][3]atomic.Int64) *soaker {
	return &soaker{l, [2]*ratelimit.Bucket{l.Bucket("exact", soakLimits[0]), l.Bucket("batched", soakLimits[0], ratelimit.Batched())},
		l.Bucket("crowd", ratelimit.PerSecond(1)), admitted}
}

// act does one random thing.
func (s *soaker) act(random *rand.Rand) {
	b, key := random.IntN(2), random.IntN(3)
	draw := s.buckets[b].For(strconv.Itoa(key))
	var inMemory bool
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), fellBack{}, &inMemory))
	defer cancel()
	var decisions []ratelimit.Decision
	one := func(d ratelimit.Decision, _ error) { decisions = append(decisions, d) }
	switch random.IntN(6) {
	case 0:
		one(s.Take(ctx, draw))
	case 1:
		one(s.Take(ctx, s.crowd.For(strconv.Itoa(random.Int())), draw.HoldUpTo(50*time.Millisecond)))
	case 2:
		defer time.AfterFunc(time.Duration(random.IntN(20))*time.Millisecond, cancel).Stop()
		one(s.Take(ctx, draw.HoldUpTo(100*time.Millisecond)))
	case 3:
		decisions, _ = s.TakeBatch(ctx, draw.ShedBelow(0.2), draw.HoldUpTo(30*time.Millisecond), draw)
	case 4:
		_ = s.buckets[b].SetLimit(soakLimits[random.IntN(2)])
	case 5:
		_ = s.buckets[b].SetOverrides(map[string]ratelimit.Limit{strconv.Itoa(key): soakLimits[random.IntN(2)]})
	}
	for _, d := range decisions {
		if d.Allowed && !inMemory {
			s.admitted[b][key].Add(1)
		}
	}
}

// TestSoak mixes holds, cancellations, batches and changing limits, on a limiter
// in memory and on four that share a Redis which keeps failing.
func TestSoak(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	idle := runtime.NumGoroutine()
	var alone, together [2][3]atomic.Int64
	options := []ratelimit.Option{quiet, ratelimit.WithObserver(noteFallback), ratelimit.WithMaxKeys(2000), ratelimit.WithAlert(time.Second, func(ratelimit.Event) {})}
	soakers := []*soaker{newSoaker(ratelimit.New(options...), &alone)}
	var shared []*server
	const sharing = 4
	for range sharing {
		s := newServer(t, redisstore.New(srv.Client()), options...)
		shared, soakers = append(shared, s), append(soakers, newSoaker(s.Limiter, &together))
	}

	start := time.Now()
	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	for i := range 8 * len(soakers) {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(i)))
			for pace := time.Tick(4 * time.Millisecond); ctx.Err() == nil; <-pace {
				soakers[i%len(soakers)].act(random)
			}
		})
	}

	var heaps, goroutines []int
	var faulty time.Duration // the time in which a server may have counted on its own
	restarts := 0
	names := slices.Sorted(maps.Keys(faults))
	for round := 0; time.Since(start) < *soakFor || round < len(names); round++ {
		shared[0].sees(500, ratelimit.EventStoreCall)
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		heaps, goroutines = append(heaps, int(m.HeapAlloc)), append(goroutines, runtime.NumGoroutine())

		began, name := time.Now(), names[round%len(names)]
		mend := faults[name](srv)
		shared[0].sees(100, ratelimit.EventFallback)
		mend()
		for _, s := range shared {
			s.recovers()
		}
		if faulty += time.Since(began); name == "killed" {
			restarts++
		}
	}
	stop()
	wg.Wait()

	// Redis allows the limit, and a burst more each time that it loses its data.
	limit := 400 + 40*time.Since(start).Seconds()
	bound := limit + 400*float64(restarts) + 400/40
	require.Less(t, bound, sharing*limit, "servers that shared nothing would keep to the bound")
	var most [2]int64
	for b := range alone {
		for key := range alone[b] {
			most = [2]int64{max(most[0], alone[b][key].Load()), max(most[1], together[b][key].Load())}
			assert.Greater(t, float64(min(alone[b][key].Load(), together[b][key].Load())), limit/6, "the traffic reaches the limit")
		}
	}
	assert.LessOrEqual(t, float64(most[0]), limit)
	assert.LessOrEqual(t, float64(most[1]), bound)
	assert.Less(t, slices.Max(heaps)-heaps[0], 4<<20)
	assert.Less(t, slices.Max(goroutines)-goroutines[0], 50)
	servertest.Await(t, "the stores' goroutines to end", func() bool { return runtime.NumGoroutine() <= idle+4 }) // the clients have some
	t.Logf("%d faults for %v in all; busiest key in memory %d of %.0f, shared %d of %.0f; heap %d to %d kB; goroutines %d to %d",
		len(heaps), faulty.Round(time.Second), most[0], limit, most[1], bound,
		slices.Min(heaps)/1000, slices.Max(heaps)/1000, slices.Min(goroutines), slices.Max(goroutines))
}
