package tally

import (
	"runtime"
	"sync"
	"weak"
)

// A weakSet holds values only for as long as something else does.
type weakSet[T any] struct{ members sync.Map }

func (s *weakSet[T]) add(value *T) {
	ref := weak.Make(value)
	s.members.Store(ref, nil)
	runtime.AddCleanup(value, s.members.Delete, any(ref))
}

func (s *weakSet[T]) all(yield func(*T) bool) {
	for ref := range s.members.Range {
		if value := ref.(weak.Pointer[T]).Value(); value != nil && !yield(value) {
			return
		}
	}
}
