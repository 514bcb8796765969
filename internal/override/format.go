package override

import (
	"encoding/binary"
	"errors"
	"hash/crc32"

	"github.com/ratelimit/ratelimit/internal/key"
)

// This file encodes overrides for the store. See docs/internals/stored-format.md.

const (
	version   = 1
	pageCount = 64
)

// errVersion keeps a server from overwriting what it cannot read.
var errVersion = errors.New("the stored overrides are damaged, or in the format of a later release")

func pageOf(k string) int { return int(crc32.ChecksumIEEE([]byte(k)) % pageCount) }

// An index has the stamp and the number of records of each page. An empty store has the zero index.
type index [pageCount]struct {
	Stamp   uint64 // random, and new with each change
	Records uint32
}

func decodeIndex(value []byte) (x index, err error) {
	if len(value) == 0 {
		return x, nil
	}
	if n, _ := binary.Decode(value[1:], binary.LittleEndian, &x); value[0] != version || n == 0 {
		return index{}, errVersion
	}
	return x, nil
}

func (x *index) encode() []byte {
	b, _ := binary.Append([]byte{version}, binary.LittleEndian, x) // its size is fixed
	return b
}

func (x *index) records() (n int) {
	for _, p := range x {
		n += int(p.Records)
	}
	return n
}

func decodePage(value []byte) (records []Record, err error) {
	if len(value) == 0 {
		return nil, nil
	}
	if value[0] != version {
		return nil, errVersion
	}
	for rest := value[1:]; len(rest) > 0; rest = rest[8:] {
		var r Record
		for _, text := range [...]*string{&r.Owner, &r.Key, &r.Limit} {
			n, size := binary.Uvarint(rest)
			if size <= 0 || n > uint64(len(rest)-size) {
				return nil, errVersion
			}
			*text, rest = string(rest[size:][:n]), rest[size:][n:]
		}
		if len(rest) < 8 {
			return nil, errVersion
		}
		r.Until = int64(binary.LittleEndian.Uint64(rest))
		records = append(records, r)
	}
	return records, nil
}

func encodePage(records []Record) []byte {
	b := []byte{version}
	for _, r := range records {
		b = binary.LittleEndian.AppendUint64(key.AppendParts(b, r.Owner, r.Key, r.Limit), uint64(r.Until))
	}
	return b
}
