package client

import "time"

const (
	maxEntries     = 10_000
	evictionSample = 16
)

// A table is a map of at most maxEntries values. To make room, it samples a few entries and forgets the one
// with the earliest neededUntil. Idle entries therefore go first, and paused ones last. The zero table is empty.
type table[V any] struct {
	entries map[id]*entry[V]
}

type entry[V any] struct {
	value       V
	neededUntil time.Time
}

// get returns the value for key, and adds a zero value if there is none. It records that the value is needed
// at least until neededUntil.
func (t *table[V]) get(key id, neededUntil time.Time) *V {
	e := t.entries[key]
	if e == nil {
		if t.entries == nil {
			t.entries = make(map[id]*entry[V])
		}
		if len(t.entries) == maxEntries {
			t.evict()
		}
		e = new(entry[V])
		t.entries[key] = e
	}
	e.neededUntil = later(e.neededUntil, neededUntil)
	return &e.value
}

func (t *table[V]) evict() {
	var (
		victim   id
		earliest time.Time
		seen     int
	)
	for key, e := range t.entries { // starts at a random place
		if seen == 0 || e.neededUntil.Before(earliest) {
			victim, earliest = key, e.neededUntil
		}
		if seen++; seen == evictionSample {
			break
		}
	}
	delete(t.entries, victim)
}
