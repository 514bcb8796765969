package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
)

// Counts that no run uses up: on one key, and on each of many.
const hotCount, spreadCount = 1_000_000_000, 1_000_000

// A contest is one row of the comparison in memory.
type contest struct {
	name  string
	calls int
	ours  subject // if it is not entry(ours)
	entry func(library) subject
}

// direct calls a library for n keys in turn, which it has seen before unless fresh.
func direct(count, n int, want, fresh bool) func(library) subject {
	keys := sync.OnceValue(func() []string { return addresses(max(scaled(n), 1)) })
	return func(lib library) subject {
		return func() (func() op, func()) {
			in := lib.open(count)
			if !fresh {
				introduce(in.take, keys())
			}
			return func() op { return cycle(in.take, keys(), want) }, in.done
		}
	}
}

// chains has the libraries that can draw from three buckets in one call, by name.
var chains = map[string]func(count int) instance{ours.name: func(count int) instance {
	l := ratelimit.New()
	a, b, c := l.Bucket("a", ratelimit.Per(count, period)), l.Bucket("b", ratelimit.Per(count, period)), l.Bucket("c", ratelimit.Per(count, period))
	return instance{take: func(key string) bool {
		d, err := l.Take(ctx, a.For(key), b.For(key), c.For(key))
		ok(err)
		return d.Allowed
	}}
}}

// thrice is entry for a chain of three. A library that has no chains is called three times.
func thrice(entry func(library) subject) func(library) subject {
	return func(lib library) subject {
		if open := chains[lib.name]; open != nil {
			return entry(library{lib.name, open})
		}
		return entry(library{lib.name, func(count int) instance {
			a, b, c := lib.open(count), lib.open(count), lib.open(count)
			return instance{
				take:  func(key string) bool { return a.take(key) && b.take(key) && c.take(key) },
				close: func() { a.done(); b.done(); c.done() },
			}
		}})
	}
}

// requests returns a source of ops that send one request again and again.
func requests(h http.Handler, want int, change func(*http.Request)) func() op {
	return func() op {
		w, r := newWriter(), httptest.NewRequest(http.MethodGet, "/v1/things", nil)
		if change != nil {
			change(r)
		}
		return func(int) bool { return w.serve(h, r) == want }
	}
}

// stacked sends requests through depth instances of a library's middleware.
func stacked(count, depth, want int) func(library) subject {
	return func(lib library) subject {
		sample := lib.open(1)
		defer sample.done()
		if sample.middleware == nil {
			return nil
		}
		return func() (func() op, func()) {
			var h http.Handler = handler
			var all []instance
			for range depth {
				in := lib.open(count)
				h, all = in.middleware(h), append(all, in)
			}
			source := requests(h, want, nil)
			source()(0)
			return source, func() {
				for _, in := range all {
					in.done()
				}
			}
		}
	}
}

func contests() []contest {
	allow := library{"Allow", func(count int) instance {
		b := ratelimit.New().Bucket("ip", ratelimit.Per(count, period))
		return instance{take: func(key string) bool { return b.Allow(key) }}
	}}
	chain := func() (func() op, func()) {
		l := ratelimit.New()
		var rules []ratelimit.Rule
		for i := range 3 {
			rules = append(rules, l.Bucket("b"+strconv.Itoa(i), ratelimit.Per(hotCount, period)).By(l.ClientIP))
		}
		return requests(l.Middleware(rules...)(handler), http.StatusOK, nil), func() {}
	}
	hot := direct(hotCount, 1, true, false)
	hotChain, spreadChain := direct(hotCount, 1, true, false), direct(spreadCount, 10_000, true, false)
	return []contest{
		{name: "`Take`, one key, admitted", entry: hot},
		{name: "`Take`, one key, refused", entry: direct(1, 1, false, false)},
		{name: "`Allow`, one key", entry: hot, ours: hot(allow)},
		{name: "`Take`, 10,000 keys", entry: direct(spreadCount, 10_000, true, false)},
		{name: "`Take`, 1,000,000 keys", entry: direct(spreadCount, 1_000_000, true, false)},
		{name: "`Take`, every key new", entry: direct(5, 2_000_000, true, true), calls: 2_000_000},
		{name: "`Take`, a chain of three", entry: thrice(hotChain)},
		{name: "`Take`, a chain of three, 10,000 keys", entry: thrice(spreadChain)},
		{name: "middleware, admitted", entry: stacked(hotCount, 1, http.StatusOK)},
		{name: "middleware, refused", entry: stacked(1, 1, http.StatusTooManyRequests)},
		{name: "middleware, three buckets", entry: stacked(hotCount, 3, http.StatusOK), ours: chain},
	}
}

// fastest returns the name and result of the fastest peer. Ours is results[0].
func fastest(names []string, results []result) (string, result) {
	if *each {
		for i, r := range results {
			fmt.Fprintf(os.Stderr, "%s %s; ", names[i], nanoseconds(r.ns))
		}
		fmt.Fprintln(os.Stderr)
	}
	best := len(results) - 1
	for i := 1; i < len(results); i++ {
		if results[i].ns < results[best].ns {
			best = i
		}
	}
	return names[best], results[best]
}

func memoryTable(selected func(string) bool) string {
	t := newTable("Work", "ratelimit", "Allocations", "Fastest peer", "Ratio", "Ratio on 2 cores")
	for i := range contests() {
		c := contests()[i] // made anew, so that the keys of earlier rows are not kept
		if !selected(c.name) {
			continue
		}
		names, subjects := []string{ours.name}, []subject{c.ours}
		if c.ours == nil {
			subjects[0] = c.entry(ours)
		}
		for _, peer := range peers {
			if s := c.entry(peer); s != nil && !*alone {
				names, subjects = append(names, peer.name), append(subjects, s)
			}
		}
		p := plan{procs: 1, callers: 1, duration: 120 * time.Millisecond, calls: scaled(c.calls)}
		one := race(c.name, p, subjects...)
		two := one
		if p.procs, p.callers = 2, 2; !*alone {
			two = race(c.name, p, subjects...)
		}
		name, peer := fastest(names, one)
		_, peerOnTwo := fastest(names, two)
		t.row(c.name, nanoseconds(one[0].ns), fmt.Sprintf("%.0f", one[0].allocs), nanoseconds(peer.ns)+" ("+name+")",
			chart(c.name, peer.ns/one[0].ns), times(peerOnTwo.ns/two[0].ns))
	}
	return t.String()
}

func heap() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // for what finalizers held
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

func footprintTable(selected func(string) bool) string {
	t := newTable("Library", "Bytes a key, at 1,000,000 keys")
	for _, lib := range append([]library{ours}, peers...) {
		if selected(lib.name) {
			keys := addresses(scaled(1_000_000))
			before, in := heap(), lib.open(spreadCount)
			introduce(in.take, keys)
			t.row(lib.name, fmt.Sprintf("%.0f", (heap()-before)/float64(len(keys))))
			runtime.KeepAlive(keys)
			in.take("")
			in.done()
		}
	}
	return t.String()
}
