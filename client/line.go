package client

import (
	"context"
	"sync/atomic"
)

// A line holds the paced calls of a route in order of arrival. Only the call at its front watches the tokens,
// so a token wakes one goroutine however many wait, and a correction applies to them all.
type line struct {
	front  chan struct{} // holds a value while a call is at the front
	length atomic.Int32
}

// join waits to reach the front, and reports whether it did before ctx ended. If so, the caller must leave.
func (l *line) join(ctx context.Context) bool {
	l.length.Add(1)
	select {
	case l.front <- struct{}{}:
		return true
	case <-ctx.Done():
		l.length.Add(-1)
		return false
	}
}

func (l *line) leave() {
	l.length.Add(-1)
	<-l.front
}
