// Package upload reads whole request bodies in bounded memory, so that one client's
// unfinished uploads cannot take what the others need.
//
// A body that finds no room is refused rather than made to wait. On HTTP/2 a body that
// nobody reads uses up its connection's window, which would stall the other requests on it.
package upload

import (
	"errors"
	"io"
	"sync"
)

const (
	// free is the size of a buffer that is not accounted for. It is no more than
	// net/http keeps for each connection, and it lets small bodies through at all times.
	free = 4 << 10

	// share is the most that the bodies of one owner hold, and total the most for all
	// owners. Half of total is kept for owners that have only one body under way.
	share = 16 << 20
	total = 256 << 20

	// trusted is how much of a declared length is set aside before it has arrived.
	trusted = 1 << 20
)

// The errors of [Budget.Read], besides those of the body.
var (
	ErrTooLarge = errors.New("the body is too large")
	ErrNoRoom   = errors.New("too many bodies are being read")
)

// A Budget accounts for the memory of the bodies that are being read. The zero Budget is ready to use.
type Budget struct {
	mu     sync.Mutex
	held   int
	owners map[string]int // only those that hold something
}

// Read returns all of body, if that is at most limit bytes. length is the length that
// was declared, or -1.
func (b *Budget) Read(owner string, body io.Reader, length int64, limit int) ([]byte, error) {
	if length > int64(limit) {
		return nil, ErrTooLarge
	}
	held := 0
	defer func() { b.release(owner, held) }()
	var buf []byte
	for {
		if len(buf) == cap(buf) {
			size := nextSize(len(buf), length, limit)
			if size > free {
				if !b.grow(owner, held, size) {
					return nil, ErrNoRoom
				}
				held = size
			}
			buf = append(make([]byte, 0, size+1), buf...) // with a byte to spare, in which the end shows
		}
		n, err := body.Read(buf[len(buf):cap(buf)])
		switch buf = buf[:len(buf)+n]; {
		case len(buf) > limit:
			return nil, ErrTooLarge
		case err == io.EOF:
			return buf, nil
		case err != nil:
			return nil, err
		}
	}
}

// nextSize returns how large the buffer must be once it is full with have bytes.
func nextSize(have int, length int64, limit int) int {
	switch declared := int(length); {
	case declared <= have: // middleware further out may have replaced the body
		return min(max(2*have, 512), limit)
	case have == 0:
		return min(declared, free)
	default:
		return min(declared, max(2*have, trusted))
	}
}

// grow reports whether a body that holds from bytes may hold to, and accounts for that.
func (b *Budget) grow(owner string, from, to int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	others, ownersOthers := b.held-from, b.owners[owner]-from
	if ownersOthers > 0 && (ownersOthers+to > share || others+to > total/2) || others > 0 && others+to > total {
		return false
	}
	if b.owners == nil {
		b.owners = map[string]int{}
	}
	b.held, b.owners[owner] = others+to, ownersOthers+to
	return true
}

func (b *Budget) release(owner string, n int) {
	if n == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held -= n
	if b.owners[owner] -= n; b.owners[owner] == 0 {
		delete(b.owners, owner)
	}
}
