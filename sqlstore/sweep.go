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

	// roundPause is the time between the steps of the round.
	roundPause = 250 * time.Millisecond
)

// A sweeper removes expired rows. It looks at stretches of the table in the order of the keys,
// which spares the table an index on expiry that every write would have to change.
//
// New keys pay for sweeps that begin at one of them. Keys are hashes, so those sweeps fall
// where the table grows, and servers do not repeat each other's work. A slow round of the whole
// table removes what is left after a flood, or under a prefix that is no longer used.
type sweeper struct {
	mu        sync.Mutex
	owed      int       // the rows that new keys have paid for
	steppedAt time.Time // on the database's clock
	reached   []byte    // by the round; nil before its first step
}

// step sweeps in tx if that is due. Of the transaction's keys, newKeys had no live row.
func (w *sweeper) step(tx transaction, keys, newKeys []string, now time.Time) error {
	n, roundFrom := w.due(keys, len(newKeys), now)
	if n > 0 {
		if _, _, err := tx.sweep([]byte(newKeys[rand.IntN(len(newKeys))]), n, now); err != nil {
			return err
		}
	}
	if roundFrom == nil {
		return nil
	}
	seen, last, err := tx.sweep(roundFrom, sweepSize, now)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.reached = last; seen < sweepSize {
		w.reached = []byte{0}
	}
	return nil
}

// due returns how many rows to look at for new keys, and where the round goes on. Each is zero unless it is due.
func (w *sweeper) due(keys []string, newKeys int, now time.Time) (n int, roundFrom []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.owed += sweepRatio * newKeys; w.owed >= sweepSize {
		n, w.owed = w.owed, 0
	}
	if w.reached == nil { // not the table's start, which is all that a short-lived process would ever see
		w.reached = []byte(keys[0])
	}
	if now.Sub(w.steppedAt).Abs() >= roundPause {
		w.steppedAt, roundFrom = now, w.reached
	}
	return n, roundFrom
}

// hurry makes a step of the round due.
func (w *sweeper) hurry() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.steppedAt = time.Time{}
}
