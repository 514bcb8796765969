package fleet

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/key"
)

// A Shelver is a store that has shelves.
type Shelver interface {
	// Shelf returns the shelf that the caches of this name share.
	Shelf(name string) Shelf
}

// A Shelf keeps issued values for many servers, and lets one server at a time
// claim the right to issue for a key.
type Shelf interface {
	// Apply carries out c and fills in its results. It does not wait long, and
	// during an outage not at all: the slots that it cannot reach come back empty.
	Apply(c *ShelfCall)

	// Outage returns why some or all of the shelf is unavailable, or nil.
	Outage() error
}

// A ShelfOp is what a call does to a slot that holds no usable record. Redis
// scripts know these by number.
type ShelfOp uint8

// The operations on a slot.
const (
	Claim   ShelfOp = iota // claim it, unless it is claimed already
	Put                    // store the record, in place of any claim
	Release                // end the claim, if it is the caller's
)

// A ShelfCall is an operation on each of some slots, whose keys are distinct.
type ShelfCall struct {
	Owner string    // tells this caller's claims from others'
	Until time.Time // a record is usable if it does not expire before this
	Slots []Slot
}

// A Slot is one key's part in a ShelfCall.
type Slot struct {
	Key    key.Key
	Op     ShelfOp
	Record Record        // for Put
	Life   time.Duration // how long the claim or the record is stored

	// Results.
	Found *Record // the usable record that the slot held, and still holds
	Busy  bool    // for Claim: another caller has claimed the slot
}

// A Record is an issued value, encoded.
type Record struct {
	Value   []byte
	Expires time.Time
}
