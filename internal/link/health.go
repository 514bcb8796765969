package link

import (
	"cmp"
	"context"
	"errors"
	"math"
	"runtime"
	"slices"
	"time"
	"weak"
)

// A node is a part of the store that fails as one.
type node struct {
	name    string
	script  lane
	chores  lane
	updates [updateLanes]lane

	heardAt   time.Duration // its last answer, on the link's watch
	roundTrip time.Duration // a recent average

	err     error   // why it is down, or nil
	group   string  // one that it held when it went down
	probing *prober // nil unless it is down and somebody cares

	// refusing makes its jobs fail at once. It ends when the probes of an idle link stop,
	// so that the next job tries the node itself.
	refusing bool
}

func (n *node) noteRoundTrip(took time.Duration) {
	n.roundTrip = (7*cmp.Or(n.roundTrip, took) + took) / 8
}

func (n *node) lanes(yield func(*lane) bool) {
	for i := range n.updates {
		if !yield(&n.updates[i]) {
			return
		}
	}
	_ = yield(&n.chores) && yield(&n.script)
}

func (l *Link) node(name string) *node {
	n := l.nodes[name]
	if n == nil {
		n = &node{name: name, heardAt: math.MinInt64 / 2}
		for ln := range n.lanes {
			ln.node, ln.mostKeys = n, maxTripKeys
		}
		n.script.scripted, l.nodes[name] = true, n
	}
	return n
}

func (l *Link) heard(n *node) { n.heardAt = l.watch.now() }

// A watch measures the time in which this process was able to hear the store. A process that
// is paused, or short of CPU, misses ticks, and what it misses does not count against the store.
// The watch runs only while there is something to wait for.
type watch struct {
	elapsed  time.Duration // up to the last tick
	tickedAt time.Time
	planned  time.Duration // until the next tick; 0 if the watch has stopped
}

func (w *watch) now() time.Duration {
	if w.planned == 0 {
		return w.elapsed
	}
	return w.elapsed + min(time.Since(w.tickedAt), 2*w.planned)
}

func (l *Link) tickLength() time.Duration {
	return min(max(l.timeout/20, time.Millisecond/4), 25*time.Millisecond)
}

// wind starts the watch if it has stopped.
func (l *Link) startWatch() {
	if l.watch.planned == 0 {
		l.tickIn(l.tickLength())
	}
}

func (l *Link) tickIn(d time.Duration) {
	l.watch.tickedAt, l.watch.planned = time.Now(), d
	time.AfterFunc(d, l.tick)
}

// tick ends what has waited for too long, and probes the nodes that are down.
func (l *Link) tick() {
	// A timer jumps the run queue, and a goroutine that has a reply to read does not.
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
			if busy = busy || ln.waiting > 0; now-n.heardAt < l.timeout { // or an outage may be about to begin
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

// goDown begins an outage of n, which holds the given group. It fails all jobs for n.
func (l *Link) goDown(n *node, err error, group string) {
	if n.refusing {
		return
	}
	n.refusing, n.group, l.usedAt = true, group, l.watch.elapsed
	l.setCause(n, err)
	l.startProbing(n)
	for ln := range n.lanes {
		ln.drop(math.MaxInt64, err)
	}
	for a := range l.attempts {
		if a.trip.lane.node == n {
			l.giveUp(a)
			l.fail(a.trip, err)
		}
	}
}

// setCause records why n is down, or with nil that it is up. Silence says less than any
// other error, so it does not replace one.
func (l *Link) setCause(n *node, err error) {
	if err == nil && n.err == nil || err != nil && n.err != nil && IsSilence(err) {
		return
	}
	if n.err = err; err == nil {
		n.stopProbing()
	}
	for _, other := range l.nodes {
		if err == nil {
			err = other.err
		}
	}
	if err == nil {
		l.cause.Store(nil)
	} else {
		l.cause.Store(&err)
	}
	for _, ref := range l.listeners {
		if listener := ref.Value(); listener != nil {
			go listener.Changed()
		}
	}
}

// IsSilence reports whether err says only that the store did not answer in time.
func IsSilence(err error) bool {
	var timeout interface{ Timeout() bool }
	return errors.As(err, &timeout) && timeout.Timeout() || errors.Is(err, context.Canceled)
}

func (l *Link) liveListeners() []weak.Pointer[Listener] {
	return slices.DeleteFunc(l.listeners, func(ref weak.Pointer[Listener]) bool { return ref.Value() == nil })
}
