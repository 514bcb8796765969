package override

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/internal/fleet"
	"github.com/ratelimit/ratelimit/internal/key"
	"github.com/ratelimit/ratelimit/internal/link"
	"github.com/ratelimit/ratelimit/internal/rule"
)

const (
	// maxRecords is the most overrides in a store, of all buckets together.
	maxRecords = 10_000

	forGood = 100 * time.Duration(rule.Year)
)

var errFull = fmt.Errorf("there are %d stored overrides, which is the most: remove some, or bring a plan's limit with each draw", maxRecords)

// Put stores r, replacing any override of the same key. If r has no Limit, Put only removes that
// override.
func (b *Book[P]) Put(ctx context.Context, r Record) error {
	own := pageOf(r.Key)
	err := b.put(ctx, r, []int{own})
	if errors.Is(err, errFull) { // other pages may have expired records to drop
		all := make([]int, pageCount)
		for i := range all {
			all[i] = (own + i) % pageCount
		}
		err = b.put(ctx, r, all)
	}
	return err
}

// put stores r in the first of the given pages, and drops the expired records from all of them.
func (b *Book[P]) put(ctx context.Context, r Record, numbers []int) error {
	stamp := rand.Uint64() | 1
	return b.run(ctx, numbers, func(now time.Time, x *index, pages []page) error {
		before := x.records()
		for i, n := range numbers {
			p, had := &pages[i], len(pages[i].records)
			p.records = slices.DeleteFunc(p.records, func(old Record) bool { return !old.Holds(now) || old.id() == r.id() })
			changed := len(p.records) != had
			if i == 0 && r.Limit != "" {
				p.records, changed = append(p.records, r), true
			}
			if changed {
				p.stamp = stamp
			}
			x[n].Records = uint32(len(p.records))
		}
		if x.records() > max(before, maxRecords) {
			return errFull
		}
		return nil
	})
}

// An edit changes the pages that it is given, and their counts in the index. It gives a new stamp to each page
// that is to be written.
type edit func(now time.Time, x *index, pages []page) error

// values are the index and then some pages, in the store or in its stand-in.
type values interface {
	Get(i int) []byte
	Set(i int, value []byte, ttl time.Duration)
}

// run atomically reads the index and the pages with the given numbers, lets change edit them, and
// writes what has changed. It then updates the book's copy of those pages.
func (b *Book[P]) run(ctx context.Context, numbers []int, change edit) error {
	var outcome error
	task := func(now time.Time, v values) (keep func()) {
		pages, err := apply(now, v, numbers, change)
		return func() { // a lane calls these in the order in which the store ran their tasks
			outcome = err
			for i, p := range pages {
				b.keep(numbers[i], p)
			}
		}
	}
	if b.link == nil {
		b.changing.Lock()
		defer b.changing.Unlock()
		task(b.now(), localValues{&b.local, numbers})()
		return outcome
	}

	digest := b.link.Digest(key.Key{})
	j := &link.Job{Keys: []string{b.link.Name("#overrides", digest)}, Chore: true, Alone: len(numbers) == 0}
	for _, n := range numbers {
		j.Keys = append(j.Keys, b.link.Name("#overrides."+strconv.Itoa(n), digest))
	}
	j.Task = link.TaskFunc(func(now int64, v link.Values) func() { return task(time.Unix(0, now), v) })
	b.link.Start(j)
	if err := b.link.Wait(ctx, j); err != nil {
		return cmp.Or(ctx.Err(), fmt.Errorf("%w: %w", fleet.ErrUnavailable, err))
	}
	return outcome
}

// apply decodes v, has change edit it, and writes what has changed. It returns the pages, or none after an error.
func apply(now time.Time, v values, numbers []int, change edit) ([]page, error) {
	x, err := decodeIndex(v.Get(0))
	pages := make([]page, len(numbers))
	for i := 0; i < len(numbers) && err == nil; i++ {
		p, listed := &pages[i], &x[numbers[i]]
		p.stamp = listed.Stamp
		if p.records, err = decodePage(v.Get(1 + i)); int(listed.Records) != len(p.records) {
			// The store has evicted the page or the index. A new stamp makes every server read what
			// is left.
			p.stamp, listed.Records = rand.Uint64()|1, uint32(len(p.records))
		}
	}
	if err == nil {
		err = change(now, &x, pages)
	}
	if err != nil {
		return nil, err
	}
	written := false
	for i, n := range numbers {
		if pages[i].stamp != x[n].Stamp {
			x[n].Stamp, written = pages[i].stamp, true
			v.Set(1+i, encodePage(pages[i].records), forGood)
		}
	}
	if written {
		v.Set(0, x.encode(), forGood)
	}
	return pages, nil
}

type localValues struct {
	all     *[1 + pageCount][]byte
	numbers []int
}

func (v localValues) at(i int) *[]byte {
	if i == 0 {
		return &v.all[0]
	}
	return &v.all[1+v.numbers[i-1]]
}

func (v localValues) Get(i int) []byte                         { return *v.at(i) }
func (v localValues) Set(i int, value []byte, _ time.Duration) { *v.at(i) = value }
