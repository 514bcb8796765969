// Package upload reads whole request bodies in bounded memory, so that one client's unfinished uploads cannot
// use up the memory that other clients need.
//
// When there is no memory for a body, the body is refused and not made to wait. On HTTP/2, a body that nobody
// reads fills its connection's flow-control window, which would stall the other requests on that connection.
package upload

import (
	"errors"
	"io"
	"sync"
)

const (
	// freeSize is the size of the largest buffer that does not count against the budget, so small bodies are
	// always read. It is no more than net/http keeps for each connection anyway.
	freeSize = 4 << 10

	// maxPerOwner is the most memory that one owner's bodies may hold, and maxTotal is the most for all owners.
	// Half of maxTotal is reserved for owners that are sending only one body.
	maxPerOwner = 16 << 20
	maxTotal    = 256 << 20

	// maxPrealloc is the most memory that is allocated for a declared length before the bytes have arrived.
	maxPrealloc = 1 << 20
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

// Read returns the whole of body, or ErrTooLarge if it is longer than limit bytes. Until Read returns, the
// memory counts against owner. length is the Content-Length that the client declared, or -1.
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
			if size > freeSize {
				if !b.grow(owner, held, size) {
					return nil, ErrNoRoom
				}
				held = size
			}
			buf = append(make([]byte, 0, size+1), buf...) // the spare byte lets a read find EOF without growing buf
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

// nextSize returns the size to grow the buffer to, once have bytes have filled it.
func nextSize(have int, length int64, limit int) int {
	switch declared := int(length); {
	case declared <= have: // the length is unknown, or outer middleware has replaced the body
		return min(max(2*have, 512), limit)
	case have == 0:
		return min(declared, freeSize)
	default:
		return min(declared, max(2*have, maxPrealloc))
	}
}

// grow reports whether one of owner's buffers may grow between the two sizes, and if so records the new size.
// An owner's only buffer is not bound by maxPerOwner, and the only buffer of all is not bound by maxTotal.
func (b *Budget) grow(owner string, from, to int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	others, ownersOthers := b.held-from, b.owners[owner]-from
	if ownersOthers > 0 && (ownersOthers+to > maxPerOwner || others+to > maxTotal/2) || others > 0 && others+to > maxTotal {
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
