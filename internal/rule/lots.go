package rule

import (
	"encoding/binary"
	"slices"
	"sync/atomic"
)

// A Lot is a number of tokens that come back together at Until, a time on their limit's clock.
type Lot struct{ Until, Tokens int64 }

// Lots is a list of lots, the earliest first. An empty list is always the zero Lots.
//
// A list never changes, so copies of a [Level] can share it. It is a range of an append-only log,
// so that adding a lot seldom needs a copy.
type Lots struct {
	log      *lotLog
	from, to int32
}

// A lotLog holds lots, each as its time in 8 bytes and its tokens as a uvarint.
type lotLog struct {
	bytes []byte
	end   atomic.Int32         // the end of what has been written; whoever advances it may write the bytes in between
	few   [4 * minLotSize]byte // backs bytes while the log is short, to save an allocation
}

// The fewest and the most bytes that a lot takes.
const minLotSize, maxLotSize = 8 + 1, 8 + binary.MaxVarintLen64

// IsEmpty reports whether all has no lot.
func (all Lots) IsEmpty() bool { return all.log == nil }

func (all Lots) size() int32 { return all.to - all.from }

func (all Lots) bytes() []byte {
	if all.IsEmpty() {
		return nil
	}
	return all.log.bytes[all.from:all.to]
}

// cut returns the first lot and the rest of the list, which must not be empty.
func (all Lots) cut() (lot Lot, rest Lots) {
	b := all.bytes()
	tokens, n := binary.Uvarint(b[8:])
	if all.from += 8 + int32(n); all.size() > 0 {
		rest = all
	}
	return Lot{int64(binary.LittleEndian.Uint64(b)), int64(tokens)}, rest
}

// first returns the first lot, or the zero Lot.
func (all Lots) first() (lot Lot) {
	if !all.IsEmpty() {
		lot, _ = all.cut()
	}
	return lot
}

// with returns the list with lot added at its end. It ignores a lot with no tokens.
func (all Lots) with(lot Lot) Lots {
	if lot.Tokens == 0 {
		return all
	}
	added := lot.append(make([]byte, 0, maxLotSize))
	n := int32(len(added))
	if all.IsEmpty() {
		return lotsOf(added, 0)
	}
	if int(all.to+n) > len(all.log.bytes) || !all.log.end.CompareAndSwap(all.to, all.to+n) {
		all = lotsOf(all.bytes(), n+min(all.size(), 90))
		all.log.end.Add(n)
	}
	copy(all.log.bytes[all.to:], added)
	all.to += n
	return all
}

// lotsOf copies the encoded lots b into a new log with at least spare free bytes, and returns them
// as a list.
func lotsOf(b []byte, spare int32) Lots {
	if len(b) == 0 {
		return Lots{}
	}
	log := new(lotLog)
	if log.bytes = log.few[:]; len(b)+int(spare) > len(log.few) {
		log.bytes = slices.Grow([]byte(nil), len(b)+int(spare))
		log.bytes = log.bytes[:cap(log.bytes)]
	}
	end := int32(copy(log.bytes, b))
	log.end.Store(end)
	return Lots{log, 0, end}
}

func (lot Lot) append(b []byte) []byte {
	return binary.AppendUvarint(binary.LittleEndian.AppendUint64(b, uint64(lot.Until)), uint64(lot.Tokens))
}
