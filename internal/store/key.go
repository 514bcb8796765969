package store

import "encoding/binary"

// A Key is a key of one or more parts. Keys are equal if their parts are.
type Key struct {
	First string
	Rest  string // the further parts, as Join makes them
}

// Join returns parts as one text: each part after its length as a uvarint.
func Join(parts []string) string {
	b := make([]byte, 0, 128)
	for _, part := range parts {
		b = appendPart(b, part)
	}
	return string(b)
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
func (k Key) Append(b []byte) []byte { return append(appendPart(b, k.First), k.Rest...) }

func appendPart(b []byte, part string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(part))), part...)
}

// NewKey returns the key of the given parts. No parts are one empty part.
func NewKey(parts []string) Key { return Split(Join(parts)) }
