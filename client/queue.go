package client

import (
	"context"
	"sync/atomic"
)

// A queue holds the paced calls of a route in order of arrival. Only the call at its front watches the tokens,
// so a token wakes one goroutine however many wait, and a correction applies to them all.
type queue struct {
	front  chan struct{} // holds a value while a call is at the front
	length atomic.Int32
}

// join waits to reach the front, and reports whether it did before ctx ended. If so, the caller must leave.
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
