package sqlstore

import (
	"math/rand/v2"
	"sync"
	"time"
)

const (
	// sweepSize is the fewest rows that a sweep looks at.
	sweepSize = 1024

	// sweepRatio is how many rows are swept for each new key. Under a steady flood of new keys,
	// about one row in that many is then an expired one.
	sweepRatio = 4

	// roundPause is the least time between two stretches of the round. Each costs a round trip, so
	// with a distant database the pause is roundTrips times that round trip.
	roundPause, roundTrips = 250 * time.Millisecond, 50
)

// A stretch is the next n rows after the key after, in the order of their keys.
type stretch struct {
	after []byte
	n     int
}

// A sweeper deletes expired rows. A sweep looks at one stretch of the table, so the table needs no
// index on expiry, which every write would have to update. There are two kinds of sweep.
//
// New keys pay for sweeps that begin at one of those keys. Keys are hashes, so these sweeps fall
// where the table grows, and servers do not repeat each other's work.
//
// The round goes slowly through the whole table. It removes what is left after a flood, or under a
// prefix that is no longer used.
type sweeper struct {
	mu      sync.Mutex
	owed    int       // the rows that new keys have paid for
	nextAt  time.Time // when the round's next stretch is due
	reached []byte    // the last key that the round has swept; nil before it has begun
}

// paidFor notes the new keys of a transaction, and returns the stretch to sweep if one is due.
func (w *sweeper) paidFor(newKeys []string) (due []stretch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.owed += sweepRatio * len(newKeys); w.owed >= sweepSize {
		due, w.owed = []stretch{{[]byte(newKeys[rand.IntN(len(newKeys))]), w.owed}}, 0
	}
	return due
}

// round returns the round's next stretch if that is due. The round begins at key, because a
// short-lived process would otherwise only ever sweep the start of the table.
func (w *sweeper) round(tx transaction, key string) ([]stretch, error) {
	w.mu.Lock()
	began, next := time.Now(), stretch{w.reached, sweepSize}
	due := !began.Before(w.nextAt)
	if due {
		w.nextAt = began.Add(roundPause)
	}
	w.mu.Unlock()
	if !due {
		return nil, nil
	}
	if next.after == nil {
		next.after = []byte(key)
	}
	last, err := tx.lastOf(next)
	if err != nil {
		return nil, err
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.reached = last; last == nil {
		w.reached = []byte{0}
	}
	w.nextAt = began.Add(max(roundPause, roundTrips*time.Since(began)))
	return []stretch{next}, nil
}

// hurry makes the round's next stretch due now.
func (w *sweeper) hurry() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.nextAt = time.Time{}
}
