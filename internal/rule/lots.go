package rule

import "encoding/binary"

// A Lot is tokens that come back together, at a time on their limit's clock.
type Lot struct{ Until, Tokens int64 }

// Lots is a list of lots, the earliest first. Each is its time in 8 bytes and its tokens as a
// uvarint. As a string it is small, and copies of a [Level] can share it.
type Lots string

// The fewest and the most bytes that a lot takes.
const minLotSize, maxLotSize = 8 + 1, 8 + binary.MaxVarintLen64

// cut returns the first lot of a list that is not empty, and the rest.
func (all Lots) cut() (lot Lot, rest Lots) {
	lot.Until = int64(binary.LittleEndian.Uint64([]byte(all[:8])))
	for i, shift := 8, 0; ; i, shift = i+1, shift+7 {
		if lot.Tokens |= int64(all[i]&0x7f) << shift; all[i] < 0x80 {
			return lot, all[i+1:]
		}
	}
}

// first returns the first lot, or the zero Lot.
func (all Lots) first() (lot Lot) {
	if all != "" {
		lot, _ = all.cut()
	}
	return lot
}

// with returns all followed by lot, unless that has no tokens.
func (all Lots) with(lot Lot) Lots {
	if lot.Tokens == 0 {
		return all
	}
	return all + Lots(lot.append(make([]byte, 0, maxLotSize)))
}

func (lot Lot) append(b []byte) []byte {
	return binary.AppendUvarint(binary.LittleEndian.AppendUint64(b, uint64(lot.Until)), uint64(lot.Tokens))
}
