package main

import (
	"cmp"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

type loadResult struct {
	rate float64
	p99  time.Duration
}

var wrkFigures = regexp.MustCompile(`(?sm)^\s*99%\s+(\S+).*Requests/sec:\s+(\S+)`)

// load has wrk, on one core, call h, on the other, over 32 loopback connections.
func load(h http.Handler) loadResult {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	srv := httptest.NewServer(h)
	defer srv.Close()
	duration := "-d2s"
	if *check {
		duration = "-d1s"
	}
	out := string(must(exec.Command("wrk", "-t1", "-c32", duration, "--latency", srv.URL).Output()))
	m := wrkFigures.FindStringSubmatch(out)
	if m == nil || strings.Contains(out, "Non-2xx") || strings.Contains(out, "Socket errors") {
		log.Panicf("wrk got wrong answers:\n%s", out)
	}
	return loadResult{must(strconv.ParseFloat(m[2], 64)), must(time.ParseDuration(m[1]))}
}

func loadTable(selected func(string) bool) string {
	bare := library{"no limiter", func(int) instance {
		return instance{middleware: func(h http.Handler) http.Handler { return h }}
	}}
	libraries := slices.DeleteFunc(append([]library{bare, ours}, peers...), func(lib library) bool { return !selected(lib.name) })
	results := make([][]loadResult, len(libraries))
	for range rounds() {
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
