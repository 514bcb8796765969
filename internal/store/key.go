package store

import "encoding/binary"

// A Key is a key of one or more parts. Keys are equal if their parts are.
type Key struct {
	First string
	Rest  string // the further parts, as Join makes them
}

// Join returns parts as one text: each part after its length as a uvarint.
func Join(parts []string) string { return string(AppendParts(make([]byte, 0, 128), parts...)) }

// AppendParts appends parts to b, as Join makes them.
func AppendParts(b []byte, parts ...string) []byte {
	for _, part := range parts {
		b = append(binary.AppendUvarint(b, uint64(len(part))), part...)
	}
	return b
}

// Split returns the key that Join made text from.
func Split(text string) Key {
	n, size := binary.Uvarint([]byte(text[:min(len(text), binary.MaxVarintLen64)]))
	return Key{text[size:][:n], text[size:][n:]}
}

// Parts returns the parts of k.
func (k Key) Parts() []string {
	parts := []string{k.First}
	for k.Rest != "" {
		k = Split(k.Rest)
		parts = append(parts, k.First)
	}
	return parts
}

// Append appends the parts to b, as Join makes them.
func (k Key) Append(b []byte) []byte { return append(AppendParts(b, k.First), k.Rest...) }

// NewKey returns the key of the given parts. No parts are one empty part.
func NewKey(parts []string) Key { return Split(Join(parts)) }
