// Checklimits checks files of limits, as package limitfile reads them.
//
// Usage:
//
//	checklimits [-buckets name,name] file...
//
// It prints the first mistake of each file as "file:line: message". The exit status is 1
// if a file has a mistake or cannot be read, and 2 if the arguments are wrong.
//
// By default any bucket name passes. With -buckets, only the listed names do.
//
// The command does not know how the program declares each bucket, so it cannot tell if a limit is of
// the wrong family for its bucket. To check that too, call limitfile.Load on your limiter in a test.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	_ "time/tzdata" // a limit may name a zone, and CI images often have none

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/limitfile/internal/document"
)

func main() { os.Exit(run(os.Args[1:], os.Stderr)) }

// run returns the exit status.
func run(args []string, stderr io.Writer) int {
	flags := flag.NewFlagSet("checklimits", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() {
		fmt.Fprintln(stderr, "usage: checklimits [-buckets name,name] file...")
		flags.PrintDefaults()
	}
	var declared []string
	flags.Func("buckets", "the `names` of the declared buckets, with commas between; by default any name passes", func(list string) error {
		for name := range strings.SplitSeq(list, ",") {
			if name = strings.TrimSpace(name); name == "" {
				return errors.New("a name is empty: write a list such as catalog,playback")
			}
			declared = append(declared, name)
		}
		return nil
	})
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
		return 2
	case flags.NArg() == 0:
		flags.Usage()
		return 2
	}

	status := 0
	for _, path := range flags.Args() {
		if err := check(path, declared); err != nil {
			fmt.Fprintln(stderr, err)
			status = 1
		}
	}
	return status
}

func check(path string, declared []string) error {
	text, err := document.Read(path)
	if err != nil {
		return err
	}
	doc, err := document.Parse(path, text)
	if err != nil {
		return err
	}
	if declared != nil {
		if err := doc.CheckNames(declared); err != nil {
			return err
		}
	}
	standIn := ratelimit.New().Bucket("any", ratelimit.Unlimited) // accepts limits of any one family
	return doc.CheckLimits(func(string) *ratelimit.Bucket { return standIn })
}
