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
	// applying guards applied, and keeps two files from being applied at once.
	applying sync.Mutex

	// applied holds the last good file of each limiter. It has weak pointers and
	// names, so that it keeps no limiter from being collected.
	applied = map[weak.Pointer[ratelimit.Limiter]]goodFile{}
)

// A goodFile is what is kept of a file that was applied.
type goodFile struct {
	text  string
	named map[string]bool // its buckets
}

// apply checks all of a file's text against the buckets of l, and only then changes them.
func apply(l *ratelimit.Limiter, path, text string) error {
	doc, err := document.Parse(path, text)
	if err != nil {
		return err
	}

	applying.Lock()
	defer applying.Unlock()
	id := weak.Make(l)
	before, known := applied[id]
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

	// After those checks a bucket refuses a limit only if it has had none but Unlimited, and
	// the program gives it one of another family at this very moment.
	var errs []error
	now := map[string]bool{}
	for _, e := range doc.Entries {
		now[e.Bucket] = true
		errs = append(errs, set(buckets[e.Bucket], e.Limit, e.Overrides))
	}
	for name := range before.named {
		if !now[name] {
			errs = append(errs, set(buckets[name], ratelimit.Limit{}, nil))
		}
	}
	if !known {
		runtime.AddCleanup(l, forget, id)
	}
	applied[id] = goodFile{doc.Text, now}
	return errors.Join(errs...)
}

// set gives b a limit and overrides. The zero Limit stands for the declared one.
func set(b *ratelimit.Bucket, limit ratelimit.Limit, overrides map[string]ratelimit.Limit) error {
	return errors.Join(b.SetOverrides(overrides), b.SetLimit(cmp.Or(limit, b.DeclaredLimit())))
}

func forget(id weak.Pointer[ratelimit.Limiter]) {
	applying.Lock()
	defer applying.Unlock()
	delete(applied, id)
}
