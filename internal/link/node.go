package link

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"
	"weak"
)

// A node is a part of the store that goes down as a whole, such as one master of a Redis Cluster.
// An unsharded store is one node with the name "".
type node struct {
	name    string
	script  lane
	chores  lane
	updates [updateLanes]lane

	heardAt   time.Duration // when it last answered, on the link's stopwatch
	roundTrip time.Duration // a recent average

	err     error   // why it is down, or nil
	group   string  // a group that it held when it went down, for probes to write to
	probing *prober // nil unless it is down and being probed

	// refusing makes the node's jobs fail at once. It is cleared when the node is back, and also
	// when an idle link stops probing, so that the next job tries the node itself.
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

// goDown marks n as down, fails all of its jobs, and starts probing it with a key in the given
// group.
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

// setCause records why n is down, or with nil that it is up, and tells the listeners. A timeout
// says less than any other error, so it does not replace an earlier cause.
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
