// Package key encodes a user's key of several parts as one string. Each part follows its length, so
// that ("ab", "c") and ("a", "bc") stay different keys.
package key

import "encoding/binary"

// A Key is a key of one or more parts. Keys are equal if their parts are.
type Key struct {
	First string
	Rest  string // the further parts, as Join writes them
}

// New returns the key of the given parts, of which there is at least one.
func New(parts []string) Key { return Split(Join(parts)) }

// Of returns the key that text stands for: the result of Join if joined is set, and
// otherwise a single part.
func Of(text string, joined bool) Key {
	if joined {
		return Split(text)
	}
	return Key{First: text}
}

// Join returns parts as one text, with each part after its length as a uvarint.
func Join(parts []string) string { return string(AppendParts(make([]byte, 0, 128), parts...)) }

// AppendParts appends parts to b, as Join writes them.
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

// Append appends the parts of k to b, as Join writes them.
func (k Key) Append(b []byte) []byte { return append(AppendParts(b, k.First), k.Rest...) }
