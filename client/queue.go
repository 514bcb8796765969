package client

import (
	"context"
	"sync/atomic"
)

// A queue keeps the paced calls of a route in order of arrival. Only the call at the front waits for a token.
// A token therefore wakes one goroutine however many are queued, and a correction to the count applies to them all.
type queue struct {
	front  chan struct{} // holds a value while a call is at the front
	length atomic.Int32
}

// join waits until the caller is at the front or ctx ends, and reports whether it is at the front.
// If so, the caller must call leave.
func (q *queue) join(ctx context.Context) bool {
	q.length.Add(1)
	select {
	case q.front <- struct{}{}:
		return true
	case <-ctx.Done():
		q.length.Add(-1)
		return false
	}
}

func (q *queue) leave() {
	q.length.Add(-1)
	<-q.front
}
