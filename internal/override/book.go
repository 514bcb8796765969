// Package override keeps a limiter's stored overrides: limits that an operator has given to single
// keys. Each server has a copy of them all, so a call looks one up with no round trip.
//
// Start reading at [Set.Find] for a look-up, [Book.Refresh] for how the copy stays current, and
// [Book.Put] for a change.
//
//   - A record ([Record]) is one override.
//   - A page is one value in the store. The records are spread over 64 pages.
//   - The index is one more value, which has a stamp for each page. A stamp is a random number that
//     is replaced whenever its page changes. So a change writes one page and the index, and a
//     server reads only the pages whose stamps have changed.
//   - The book ([Book]) is one server's copy. It has a [Set] for each bucket.
package override

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/link"
)

// A Record is one override.
type Record struct {
	Owner, Key string // the bucket, by its name in the store, and the first part of the keys
	Limit      string // in the text form
	Until      int64  // when it expires, in Unix microseconds; 0 for never
}

// Holds reports whether r is in force at now.
func (r *Record) Holds(now time.Time) bool { return r.Until == 0 || now.UnixMicro() < r.Until }

type recordID struct{ owner, key string }

func (r *Record) id() recordID { return recordID{r.Owner, r.Key} }

// An Entry is a record, and a cache for the limit that the limiter prepares from it.
type Entry[P any] struct {
	Record
	Prepared atomic.Pointer[P]
}

// A Set is the overrides of one bucket. It is read with no lock.
type Set[P any] struct {
	byKey sync.Map

	// seen has a bit set for each key that has ever had an override. Most other keys find their bit
	// clear, and skip the map.
	seen [2048]atomic.Uint64
}

var seed = maphash.MakeSeed()

func (s *Set[P]) bitOf(key string) (word *atomic.Uint64, bit uint64) {
	hash := maphash.String(seed, key)
	return &s.seen[hash/64%uint64(len(s.seen))], 1 << (hash % 64)
}

func (s *Set[P]) add(r Record) {
	word, bit := s.bitOf(r.Key)
	word.Or(bit)
	s.byKey.Store(r.Key, &Entry[P]{Record: r})
}

// Find returns the entry of a key, or nil. The entry may have expired; see [Record.Holds].
func (s *Set[P]) Find(key string) *Entry[P] {
	if word, bit := s.bitOf(key); word.Load()&bit == 0 {
		return nil
	}
	found, _ := s.byKey.Load(key)
	e, _ := found.(*Entry[P])
	return e
}

// All yields each entry, in no order.
func (s *Set[P]) All(yield func(*Entry[P]) bool) {
	s.byKey.Range(func(_, e any) bool { return yield(e.(*Entry[P])) })
}

// A Book is one server's copy of the overrides. Make one with [New].
type Book[P any] struct {
	link    *link.Link // nil without a store
	now     func() time.Time
	changed func(owner string, set *Set[P])

	freshness

	mu    sync.Mutex // guards what follows
	pages [pageCount]page
	sets  map[string]*Set[P]

	changing sync.Mutex            // guards local
	local    [1 + pageCount][]byte // stands in for the store if there is none
}

// A page is the records of one stored page, and the stamp that the index had for them.
type page struct {
	stamp   uint64
	records []Record
}

// New returns a book on a store, or one for this process alone if to is nil. It calls
// changed, with no lock held, after the overrides of an owner have changed.
func New[P any](to *link.Link, now func() time.Time, changed func(owner string, set *Set[P])) *Book[P] {
	b := &Book[P]{link: to, now: now, changed: changed, sets: map[string]*Set[P]{}}
	if to != nil {
		b.age.Store(stale)
	}
	return b
}

// Of returns the overrides of an owner, or nil if it has never had any.
func (b *Book[P]) Of(owner string) *Set[P] {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.sets[owner]
}

// keep replaces the book's copy of page n with p, and updates the sets to match.
func (b *Book[P]) keep(n int, p page) {
	b.mu.Lock()
	gone, changed := make(map[recordID]Record, len(b.pages[n].records)), map[string]*Set[P]{}
	for _, r := range b.pages[n].records {
		gone[r.id()] = r
	}
	for _, r := range p.records {
		if gone[r.id()] != r {
			if b.sets[r.Owner] == nil {
				b.sets[r.Owner] = new(Set[P])
			}
			changed[r.Owner] = b.sets[r.Owner]
			b.sets[r.Owner].add(r)
		}
		delete(gone, r.id())
	}
	for id := range gone {
		changed[id.owner] = b.sets[id.owner]
		b.sets[id.owner].byKey.Delete(id.key)
	}
	b.pages[n] = p
	b.mu.Unlock()
	for owner, set := range changed {
		b.changed(owner, set)
	}
}
