package limitfile

import (
	"cmp"
	"errors"
	"runtime"
	"sync"
	"weak"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/limitfile/internal/document"
)

var (
	// mu guards lastGood, and keeps two files from being applied at once.
	mu sync.Mutex

	// lastGood holds the last file that was applied to each limiter. It refers to limiters by weak
	// pointers and to buckets by name, so that it keeps no limiter from being garbage collected.
	lastGood = map[weak.Pointer[ratelimit.Limiter]]goodFile{}
)

// A goodFile is what is kept of a file that was applied.
type goodFile struct {
	text  string
	named map[string]bool // the buckets that the file names
}

// apply checks all of a file's text against the buckets of l, and only then changes them.
func apply(l *ratelimit.Limiter, path, text string) error {
	doc, err := document.Parse(path, text)
	if err != nil {
		return err
	}

	mu.Lock()
	defer mu.Unlock()
	id := weak.Make(l)
	before, known := lastGood[id]
	if err := doc.CheckNotCut(before.text); err != nil {
		return err
	}
	var names []string
	buckets := map[string]*ratelimit.Bucket{}
	for _, b := range l.Buckets() {
		names, buckets[b.Name()] = append(names, b.Name()), b
	}
	if err := doc.CheckNames(names); err != nil {
		return err
	}
	if err := doc.CheckLimits(func(name string) *ratelimit.Bucket { return buckets[name] }); err != nil {
		return err
	}

	// After those checks, set can fail only in a race. A bucket that has always been Unlimited has no
	// family yet, and the program may give it a limit of another family at this very moment.
	var errs []error
	named := map[string]bool{}
	for _, e := range doc.Entries {
		named[e.Bucket] = true
		errs = append(errs, set(buckets[e.Bucket], e.Limit, e.Overrides))
	}
	for name := range before.named {
		if !named[name] {
			errs = append(errs, set(buckets[name], ratelimit.Limit{}, nil))
		}
	}
	if !known {
		runtime.AddCleanup(l, forget, id)
	}
	lastGood[id] = goodFile{doc.Text, named}
	return errors.Join(errs...)
}

// set gives b a limit and overrides. The zero Limit stands for the declared one.
func set(b *ratelimit.Bucket, limit ratelimit.Limit, overrides map[string]ratelimit.Limit) error {
	return errors.Join(b.SetOverrides(overrides), b.SetLimit(cmp.Or(limit, b.DeclaredLimit())))
}

func forget(id weak.Pointer[ratelimit.Limiter]) {
	mu.Lock()
	defer mu.Unlock()
	delete(lastGood, id)
}
