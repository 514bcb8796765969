// Bench times ratelimit beside its peers, in one run, checks every answer that
// it times, and prints the results as Markdown. scripts/bench.sh runs it.
package main

import (
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"regexp"
	"runtime/pprof"
	"strings"
)

var (
	check   = flag.Bool("check", false, "run everything once, briefly, only to check the answers")
	write   = flag.String("write", "", "put the tables and the chart into this Markdown `file`")
	only    = flag.String("run", "", "run only the rows whose section or name matches this `regexp`")
	alone   = flag.Bool("alone", false, "leave out the peers, and two cores")
	each    = flag.Bool("each", false, "also print the time of each library on each row")
	profile = flag.String("cpuprofile", "", "write a CPU profile to this `file`")
)

// A section is one table. It is empty if none of its rows is selected.
type section struct {
	name  string
	table func(selected func(row string) bool) string
}

var sections = []section{
	{"memory", memoryTable},
	{"floors", floorsTable},
	{"footprint", footprintTable},
	{"redis", redisTable},
	{"sql", sqlTable},
	{"quotas", quotasTable},
	{"sharedquotas", redisQuotasTable},
	{"load", loadTable},
	{"paths", pathsTable},
	{"pause", pauseTable},
}

// scratch is a directory that lasts as long as the run.
var scratch string

func main() {
	flag.Parse()
	if *relayFor != "" {
		relay(flag.Arg(0), *relayFor)
	}
	slog.SetLogLoggerLevel(slog.LevelError) // floods of keys are on purpose
	scratch = must(os.MkdirTemp("", "ratelimit-bench-"))
	defer os.RemoveAll(scratch)
	pattern := must(regexp.Compile(*only))
	if *profile != "" {
		f := must(os.Create(*profile))
		defer f.Close()
		ok(pprof.StartCPUProfile(f))
		defer pprof.StopCPUProfile()
	}
	tables := map[string]string{"machine": machine()}
	fmt.Println(tables["machine"])
	for _, s := range sections {
		table := s.table(func(row string) bool { return pattern.MatchString(s.name + "/" + row) })
		if strings.Count(table, "\n") > 2 {
			tables[s.name] = table
			fmt.Println(table)
		}
		if *write != "" { // after each section, so that a run that ends early is not lost
			publish(*write, tables)
		}
	}
}

func ok(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	ok(err)
	return value
}
