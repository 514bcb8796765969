// Package document reads a file of limits and checks it. It changes no bucket.
//
// Its errors begin with "file:line:", and do not quote the file. A slip in indentation can
// put an override's key, which may be a secret, in the place of any name or limit.
package document

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/ratelimit/ratelimit"
)

// A Document is a file of limits that has been parsed, but not yet checked against a limiter's buckets.
type Document struct {
	Entries []Entry // in the file's order
	Text    string  // in UTF-8, as it was parsed

	path   string
	braced bool // it is all in braces, as JSON is, so it cannot be cut short and still parse
}

// An Entry is what a file says of one bucket.
type Entry struct {
	Bucket    string
	Limit     ratelimit.Limit // the zero Limit if the file gives none
	Overrides map[string]ratelimit.Limit

	at     position
	limits []limitAt // Limit and those of Overrides, in the file's order
}

type limitAt struct {
	limit ratelimit.Limit
	position
}

// A position is where a name is in a file.
type position struct {
	line   int
	column int // 0 outside braces, where a line has one name
}

// fault returns the error for a mistake at p. Between braces the error gives the column too,
// because JSON may be all on one line, and errors never quote the file.
func (p position) fault(path, message string) error {
	if p.column > 0 {
		message = fmt.Sprintf("column %d: %s", p.column, message)
	}
	return errorAt(path, p.line, message)
}

// CheckNames returns an error if d names a bucket that is not among declared.
func (d *Document) CheckNames(declared []string) error {
	declared = slices.Sorted(slices.Values(declared))
	for _, e := range d.Entries {
		if len(declared) == 0 {
			return e.at.fault(d.path, "no bucket is declared: declare the buckets before loading the file")
		}
		if _, found := slices.BinarySearch(declared, e.Bucket); !found {
			return e.at.fault(d.path, fmt.Sprintf("no bucket of this name is declared: write one of %q", declared))
		}
	}
	return nil
}

// CheckLimits returns an error if an entry has a limit that its bucket would refuse.
func (d *Document) CheckLimits(bucketNamed func(string) *ratelimit.Bucket) error {
	for _, e := range d.Entries {
		b := bucketNamed(e.Bucket)
		first := ratelimit.Unlimited // becomes the first limit that is not Unlimited, whose family the rest must have
		for _, at := range e.limits {
			if err := b.Check(first, at.limit); err != nil {
				return at.fault(d.path, advice(err))
			}
			if first == ratelimit.Unlimited {
				first = at.limit
			}
		}
	}
	return nil
}

func errorAt(path string, line int, message string) error {
	return fmt.Errorf("%s:%d: %s", path, line, message)
}

// errorPrefix matches the start of an error from package ratelimit, which quotes the bucket and the limit.
var errorPrefix = regexp.MustCompile(`^ratelimit: ((bucket|limit) "([^"\\]|\\.)*"…?: )*`)

// quotedPart matches a period or a time that is quoted after that prefix.
var quotedPart = regexp.MustCompile(`^"([^"\\]|\\.)*"`)

// advice returns what an error from package ratelimit says of a limit, without the limit's text.
func advice(err error) string {
	return "the limit is not valid: " + quotedPart.ReplaceAllString(errorPrefix.ReplaceAllString(err.Error(), ""), "a part of it")
}
