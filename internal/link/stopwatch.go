package link

import (
	"runtime"
	"time"
)

// A stopwatch measures the time during which this process was able to hear the store. Timeouts run
// on it. A process that is paused or short of CPU misses ticks, and the time that it misses does
// not count against the store. The stopwatch runs only while there is something to wait for.
type stopwatch struct {
	elapsed  time.Duration // up to the last tick
	tickedAt time.Time
	planned  time.Duration // the time until the next tick; 0 if the stopwatch has stopped
}

func (w *stopwatch) now() time.Duration {
	if w.planned == 0 {
		return w.elapsed
	}
	return w.elapsed + min(time.Since(w.tickedAt), 2*w.planned)
}

func (l *Link) tickLength() time.Duration {
	return min(max(l.timeout/20, time.Millisecond/4), 25*time.Millisecond)
}

// startWatch starts the stopwatch if it has stopped.
func (l *Link) startWatch() {
	if l.watch.planned == 0 {
		l.tickIn(l.tickLength())
	}
}

func (l *Link) tickIn(d time.Duration) {
	l.watch.tickedAt, l.watch.planned = time.Now(), d
	time.AfterFunc(d, l.tick)
}

// tick ends the attempts and jobs that have waited too long, and probes the nodes that are down.
func (l *Link) tick() {
	// A timer's goroutine runs ahead of others that are ready. Yield, so that a reply which has
	// arrived is read before its attempt is declared overdue.
	runtime.Gosched()
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.watch.now()
	l.watch.elapsed, l.watch.tickedAt = now, time.Now()
	next, busy := l.tickLength(), len(l.attempts) > 0
	for a := range l.attempts {
		if a.deadline <= now || a.trip.resent && now-a.trip.lane.node.heardAt >= l.timeout {
			l.overdue(a)
		} else {
			next = min(next, a.deadline-now)
		}
	}
	for _, n := range l.nodes {
		for ln := range n.lanes {
			if busy = busy || ln.waiting > 0; now-n.heardAt < l.timeout { // a silent node is about to be marked down, and its jobs should fall back
				ln.drop(now-maxQueueTime, ErrBusy)
			}
		}
		if n.probing != nil {
			l.keepProbing(n, now)
			busy = true
		}
	}
	if l.watch.planned = 0; busy {
		l.tickIn(next)
	}
}
