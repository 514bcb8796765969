package main

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
)

type loadResult struct {
	rate float64
	p99  time.Duration
}

var wrkFigures = regexp.MustCompile(`(?sm)^\s*99%\s+(\S+).*Requests/sec:\s+(\S+)`)

// readWrk reads what wrk has printed. It is an error if any request was not answered 200.
func readWrk(out string) (loadResult, error) {
	m := wrkFigures.FindStringSubmatch(out)
	if m == nil || strings.Contains(out, "Non-2xx") || strings.Contains(out, "Socket errors") {
		return loadResult{}, fmt.Errorf("wrk got wrong answers:\n%s", out)
	}
	rate, rateErr := strconv.ParseFloat(m[2], 64)
	p99, err := time.ParseDuration(m[1])
	return loadResult{rate, p99}, cmp.Or(rateErr, err)
}

// load has wrk, on one core, call h, on the other, over 32 loopback connections.
func load(h http.Handler) loadResult {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	srv := httptest.NewServer(h)
	defer srv.Close()
	return must(readWrk(string(must(exec.Command("wrk", "-t1", "-c32", "-d1s", "--latency", srv.URL).Output()))))
}

// inStyle is our middleware with another header style.
func inStyle(name string, style ratelimit.HeaderStyle) library {
	return library{name, func(count int) instance {
		return instance{middleware: ratelimit.PerIP(ratelimit.Per(count, period), ratelimit.WithHeaders(style))}
	}}
}

// constant limits nothing, and only sends the headers that our middleware sent once in a style.
func constant(name string, style ratelimit.HeaderStyle) library {
	return library{name, func(count int) instance {
		sample := newWriter()
		sample.serve(inStyle("", style).open(count).middleware(handler), httptest.NewRequest(http.MethodGet, "/", nil))
		names := slices.Collect(maps.Keys(sample.header))
		values := make([][]string, len(names))
		for i, name := range names {
			values[i] = sample.header[name]
		}
		return instance{middleware: func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				h := w.Header()
				for i, name := range names {
					h[name] = values[i]
				}
				next.ServeHTTP(w, r)
			})
		}}
	}}
}

func loadTable(selected func(string) bool) string {
	bare := library{"no limiter", func(int) instance {
		return instance{middleware: func(h http.Handler) http.Handler { return h }}
	}}
	libraries := slices.DeleteFunc(append([]library{
		bare,
		constant("no limiter, three constant headers", ratelimit.HeadersX), inStyle("ratelimit, `HeadersX`", ratelimit.HeadersX),
		constant("no limiter, seven constant headers", ratelimit.HeadersDefault), ours,
	}, peers...), func(lib library) bool { return !selected(lib.name) })
	results := make([][]loadResult, len(libraries))
	for range 3*rounds() - 2 { // the rows are a few points apart, so they need more rounds
		for i, lib := range libraries {
			in := lib.open(hotCount)
			if in.middleware != nil {
				results[i] = append(results[i], load(in.middleware(handler)))
			}
			in.done()
		}
	}
	t := newTable("Middleware", "Requests", "p99", "Share of throughput lost")
	var first float64
	for i, all := range results {
		if len(all) > 0 {
			slices.SortFunc(all, func(a, b loadResult) int { return cmp.Compare(a.rate, b.rate) })
			r := all[len(all)/2]
			first = cmp.Or(first, r.rate)
			t.row(libraries[i].name, perSecond(r.rate), nanoseconds(float64(r.p99)), fmt.Sprintf("%.0f %%", 100*(1-r.rate/first)))
		}
	}
	return t.String()
}
