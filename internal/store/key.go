package store

import (
	"encoding/binary"
	"strings"
)

// A Key is a key of one or more parts. Keys are equal if their parts are.
type Key struct {
	First string
	Rest  string // each further part, after its length as a uvarint
}

// NewKey returns the key of the given parts. No parts are one empty part.
func NewKey(parts []string) Key {
	switch len(parts) {
	case 0:
		return Key{}
	case 1:
		return Key{First: parts[0]}
	}
	rest := make([]byte, 0, 128)
	for _, p := range parts[1:] {
		rest = append(binary.AppendUvarint(rest, uint64(len(p))), p...)
	}
	return Key{parts[0], string(rest)}
}

// Parts is the inverse of NewKey.
func (k Key) Parts() []string {
	parts := []string{k.First}
	for r := strings.NewReader(k.Rest); r.Len() > 0; {
		n, _ := binary.ReadUvarint(r) // NewKey wrote it
		rest := k.Rest[len(k.Rest)-r.Len():]
		parts = append(parts, rest[:n])
		r.Reset(rest[n:])
	}
	return parts
}

// Append appends the parts to b, each after its length as a uvarint.
func (k Key) Append(b []byte) []byte {
	b = append(binary.AppendUvarint(b, uint64(len(k.First))), k.First...)
	return append(b, k.Rest...)
}
