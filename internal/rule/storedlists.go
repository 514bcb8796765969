package rule

import (
	"encoding/binary"
	"slices"
	"time"
)

// This file encodes sliding windows, leases and penalties for a shared store. Each value starts
// with a head: a version and a Unix time. Times are in microseconds. See
// docs/internals/stored-format.md.

const (
	listVersion = 1
	headSize    = 9
	latest      = 9e15 // the latest time that a valid value has
)

func appendHead(b []byte, t int64) []byte {
	return binary.LittleEndian.AppendUint64(append(b, listVersion), uint64(t/Micro))
}

// cutHead returns the time that value starts with and the rest, or false if it is not of this version.
func cutHead(value []byte) (t int64, rest []byte, ok bool) {
	if len(value) < headSize || value[0] != listVersion {
		return 0, nil, false
	}
	micros := binary.LittleEndian.Uint64(value[1:])
	return int64(micros) * Micro, value[headSize:], micros <= latest
}

// cutNumber returns the uvarint that b starts with and the rest, or false if it is not a number up to most.
func cutNumber(b []byte, most int64) (n int64, rest []byte, ok bool) {
	u, size := binary.Uvarint(b)
	return int64(u), b[max(size, 0):], size > 0 && u <= uint64(most)
}

// decodeSliding is Decode for a sliding window.
func decodeSliding(value []byte, limit *Rate, clock int64) Record {
	none := Record{Now: StoreTime(clock)}
	written, rest, ok := cutHead(value)
	if !ok {
		return none
	}
	r := none
	until := written - r.allowForClockJump(written)
	list, total := make([]Lot, 0, exactUpTo+2), int64(0)
	for len(rest) > 0 {
		gap, afterGap, gapOK := cutNumber(rest, (2*Year-(until-min(written, r.Now.Mono)))/Micro)
		tokens, afterTokens, tokensOK := cutNumber(afterGap, maxSliding-total)
		if !gapOK || !tokensOK || len(list) == cap(list) {
			return none
		}
		until, total, rest = until+gap*Micro, total+tokens, afterTokens
		list = append(list, Lot{until, tokens})
	}
	r.State = slidingState(list, limit)
	return r
}

func encodeSliding(l *Level) []byte {
	list := l.AppendLots(make([]Lot, 0, exactUpTo+2))
	b, before := appendHead(make([]byte, 0, headSize+8*len(list)), l.Now.Mono), l.Now.Mono/Micro
	for _, lot := range list {
		until := (lot.Until + Micro - 1) / Micro
		b, before = binary.AppendUvarint(binary.AppendUvarint(b, uint64(until-before)), uint64(lot.Tokens)), until
	}
	return b
}

// DecodePenalty reads a stored penalty. now is the time at which the key's count is decided. It
// returns nil if there is no penalty, or if it is forgotten by now. stale says that the store's
// clock has stepped far back, so the penalty has been moved to match and must be written again.
func (o *Lockout) DecodePenalty(value []byte, now Time) (_ *Penalty, stale bool) {
	written, rest, ok := cutHead(value)
	lasts, rest, lastsOK := cutNumber(rest, 2*Year/Micro)
	breaches, rest, breachesOK := cutNumber(rest, maxBreaches)
	if !ok || !lastsOK || !breachesOK || len(rest) > 0 {
		return nil, false
	}
	if stale = written-now.Mono > MaxLag; stale {
		written = now.Mono
	}
	return o.Penalty(o.State(&Penalty{Until: written + lasts*Micro, Breaches: breaches}), now), stale
}

// EncodePenalty returns the value to store for k, and how long to keep it.
func (o *Lockout) EncodePenalty(k *Penalty, now Time) ([]byte, time.Duration) {
	if k == nil {
		return nil, time.Millisecond
	}
	written := min(now.Mono, k.Until)
	b := binary.AppendUvarint(appendHead(nil, written), uint64(k.Until/Micro-written/Micro))
	return binary.AppendUvarint(b, uint64(k.Breaches)), keepFor(max(k.Until+o.Longest-now.Mono, 0) + now.Lag)
}

// A Lease records in a shared store the places that one call occupies or waits for. It expires
// unless its server renews it.
type Lease struct {
	Claim  int64 // see [ClaimReceipt]
	Places int64 // negative while the call waits for them
	Until  int64 // when it ends, unless it is renewed
}

const leaseSize = 24

// LeaseLife is how long a lease lasts after each renewal. It is therefore the longest that a dead
// server keeps its places.
const LeaseLife = int64(25 * time.Second)

// Leases are all the leases on one key, as a shared store holds them.
type Leases struct {
	List    []Lease // in order of arrival
	ResetAt int64   // the last reset, which ended all the leases before it
	Changed bool    // they must be written; a lease that merely expired does not set this
}

// DecodeLeases reads a stored value when the store's clock shows now, and leaves out the
// leases that have ended. A value that is not valid counts as none.
func DecodeLeases(value []byte, now int64) Leases {
	resetAt, rest, ok := cutHead(value)
	if !ok || len(rest)%leaseSize != 0 {
		return Leases{}
	}
	le := binary.LittleEndian
	all := Leases{List: make([]Lease, 0, len(rest)/leaseSize+1), ResetAt: resetAt}
	for b := range slices.Chunk(rest, leaseSize) {
		places, until := int64(le.Uint64(b[8:])), le.Uint64(b[16:])
		if places == 0 || places > MaxTokens || places < -MaxTokens || until > latest {
			return Leases{}
		}
		lease := Lease{int64(le.Uint64(b)), places, int64(until) * Micro}
		if lease.Until-now > LeaseLife+MaxLag { // the clock has stepped far back
			lease.Until, all.Changed = now+LeaseLife, true
		}
		if lease.Until > now {
			all.List = append(all.List, lease)
		}
	}
	if resetAt-now > MaxLag { // likewise
		all.ResetAt, all.Changed = 0, true
	}
	return all
}

// Encode returns the value to store, and how long to keep it.
func (all *Leases) Encode(now int64) ([]byte, time.Duration) {
	le := binary.LittleEndian
	b, last := appendHead(make([]byte, 0, headSize+leaseSize*len(all.List)), all.ResetAt), max(all.ResetAt+LeaseLife, now)
	for _, lease := range all.List {
		b = le.AppendUint64(le.AppendUint64(le.AppendUint64(b, uint64(lease.Claim)), uint64(lease.Places)), uint64(lease.Until/Micro))
		last = max(last, lease.Until)
	}
	return b, keepFor(last - now)
}

// Count returns the places that other calls occupy, and the places that calls ahead of claim are
// waiting for.
func (all *Leases) Count(claim int64) (taken, awaited int64) {
	ahead := true
	for _, lease := range all.List {
		switch {
		case lease.Claim == claim:
			ahead = false
		case lease.Places > 0:
			taken = min(taken+lease.Places, MaxTokens)
		case ahead:
			awaited = min(awaited-lease.Places, MaxTokens)
		}
	}
	return taken, awaited
}

// Find returns the lease of claim, or the zero Lease.
func (all *Leases) Find(claim int64) Lease {
	if at := all.index(claim); at >= 0 {
		return all.List[at]
	}
	return Lease{}
}

func (all *Leases) index(claim int64) int {
	return slices.IndexFunc(all.List, func(lease Lease) bool { return lease.Claim == claim })
}

// Set adds a lease, or replaces the one that has the same claim. Setting a lease with no places
// removes it.
func (all *Leases) Set(lease Lease) {
	switch at := all.index(lease.Claim); {
	case at < 0 && lease.Places == 0:
		return
	case at < 0:
		all.List = append(all.List, lease)
	case lease.Places == 0:
		all.List = slices.Delete(all.List, at, at+1)
	default:
		all.List[at] = lease
	}
	all.Changed = true
}
