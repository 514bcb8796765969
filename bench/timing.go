package main

import (
	"log"
	"runtime"
	"slices"
	"sync"
	"time"
)

// An op is one timed call. It gets the call's number, and reports whether the
// answer was the right one.
type op func(i int) bool

// A subject sets up what is timed. It returns a source of ops, one for each
// goroutine, and what to do afterwards.
type subject func() (perGoroutine func() op, done func())

// shared is the subject whose goroutines all use the op that setUp returns.
func shared(setUp func() op) subject {
	return func() (func() op, func()) {
		call := setUp()
		return func() op { return call }, func() {}
	}
}

// A plan says how to time a subject.
type plan struct {
	procs, callers int
	duration       time.Duration
	calls          int  // if not 0, exactly this many are made instead
	latency        bool // time every eighth call on its own too
}

type result struct {
	ns, allocs, bytes float64 // a call
	p50, p99          time.Duration
}

// rounds returns how often each subject is set up and timed. The median counts.
func rounds() int {
	if *check {
		return 1
	}
	return 5
}

// scaled returns n, or a small part of it for -check.
func scaled[T int | time.Duration](n T) T {
	if *check {
		return n / 100
	}
	return n
}

// race times subjects in turn, round after round, so that a slow moment of the
// machine falls on all alike.
func race(name string, p plan, subjects ...subject) []result {
	all := make([][]result, len(subjects))
	for range rounds() {
		for i, s := range subjects {
			all[i] = append(all[i], p.time(name, s))
		}
	}
	medians := make([]result, len(subjects))
	for i, results := range all {
		slices.SortFunc(results, func(a, b result) int { return int(1000 * (a.ns - b.ns)) })
		medians[i] = results[len(results)/2]
	}
	return medians
}

func (p plan) time(name string, s subject) result {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(p.procs))
	perGoroutine, done := s()
	defer done()
	counts, samples := make([]int, p.callers), make([][]time.Duration, p.callers)
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	start := time.Now()
	var wg sync.WaitGroup
	for g := range p.callers {
		wg.Go(func() { counts[g], samples[g] = p.loop(name, perGoroutine(), g, start) })
	}
	wg.Wait()
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)

	calls := 0.0
	for _, n := range counts {
		calls += float64(n)
	}
	r := result{ns: float64(elapsed) / calls, allocs: float64(after.Mallocs-before.Mallocs) / calls}
	r.bytes = float64(after.TotalAlloc-before.TotalAlloc) / calls
	if waits := slices.Concat(samples...); len(waits) > 0 {
		slices.Sort(waits)
		r.p50, r.p99 = waits[len(waits)/2], waits[len(waits)*99/100]
	}
	return r
}

// loop is one goroutine's calls. Each goroutine numbers its own from a different start.
func (p plan) loop(name string, call op, g int, start time.Time) (n int, samples []time.Duration) {
	first := g * 104_729
	if p.calls > 0 {
		first = g * p.calls / p.callers
	}
	for stride := 1; ; stride = min(1+n/16, 256) {
		if p.calls > 0 {
			stride = p.calls / p.callers
		}
		for end := n + stride; n < end; n++ {
			var right bool
			if p.latency && n%8 == 7 {
				began := time.Now()
				right = call(first + n)
				samples = append(samples, time.Since(began))
			} else {
				right = call(first + n)
			}
			if !right {
				log.Panicf("%s: call %d got the wrong answer", name, n)
			}
		}
		if p.calls > 0 || time.Since(start) >= scaled(p.duration) {
			return n, samples
		}
	}
}
