package sqlstore

import (
	"math/rand/v2"
	"sync"
	"time"
)

const (
	// sweepSize is the fewest rows that a sweep looks at.
	sweepSize = 1024

	// sweepRatio is how many rows are looked at for each new key. Under a steady flood
	// of new keys, about one row in that many has then expired.
	sweepRatio = 4

	// roundPause is the time between the steps of the round. Each takes a round trip, so
	// with a distant database the pause is roundTrips of those.
	roundPause, roundTrips = 250 * time.Millisecond, 50
)

// A stretch is the n rows whose keys follow after.
type stretch struct {
	after []byte
	n     int
}

// A sweeper removes expired rows. It looks at stretches of the table in the order of the keys,
// which spares the table an index on expiry that every write would have to change.
//
// New keys pay for sweeps that begin at one of them. Keys are hashes, so those sweeps fall
// where the table grows, and servers do not repeat each other's work. A slow round of the whole
// table removes what is left after a flood, or under a prefix that is no longer used.
type sweeper struct {
	mu      sync.Mutex
	owed    int // the rows that new keys have paid for
	nextAt  time.Time
	reached []byte // by the round; nil before its first step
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

// round returns the round's next stretch if that is due. The first begins at key: the
// table's start is all that a short-lived process would ever see otherwise.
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

// hurry makes a step of the round due.
func (w *sweeper) hurry() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.nextAt = time.Time{}
}
