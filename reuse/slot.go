package reuse

import (
	"bytes"
	"time"

	"github.com/ratelimit/ratelimit/internal/link"
)

// A slot is one atomic read and write of a key in the store. The store holds either an encrypted record for
// the key, or the claim of the server that is issuing one.
type slot struct {
	job   link.Job // its second key is where format v1 kept the record, unencrypted
	seal  seal
	until time.Time // a record is usable if it does not expire before this
	claim []byte    // the text of this call's claim

	// Unless the store has a usable record, the call writes value, which expires after life. The value is a
	// claim or an encrypted record. If it is nil, the call releases its claim.
	value []byte
	life  time.Duration

	// What the call found.
	found *record
	busy  bool // another server has claimed the key
}

// Change implements [link.Task].
func (s *slot) Change(_ int64, values link.Values) (keep func()) {
	held := values.Get(0)
	r, ok := s.seal.decrypt(held)
	if (!ok || r.expires.Before(s.until)) && values.Len() > 1 {
		r, ok = parseRecord(values.Get(1))
	}
	switch mine := bytes.Equal(held, s.claim); {
	case ok && !r.expires.Before(s.until):
		return func() { s.found = &r }
	case bytes.Equal(s.value, s.claim) && bytes.HasPrefix(held, []byte(claimPrefix)) && !mine:
		return func() { s.busy = true }
	case s.value != nil:
		values.Set(0, s.value, s.life)
	case mine:
		values.Set(0, nil, time.Millisecond)
	}
	return nil
}
