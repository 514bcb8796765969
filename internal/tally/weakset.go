package tally

import (
	"runtime"
	"sync"
	"weak"
)

// A weakSet is a set of pointers that drops each member when the member is garbage collected.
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
