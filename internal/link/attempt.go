package link

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"
)

// An attempt is one try at sending a trip.
type attempt struct {
	link   *Link
	trip   *trip
	ctx    context.Context
	cancel context.CancelFunc

	// These are guarded by the link's lock.
	deadline time.Duration // on the link's stopwatch
	sentAt   time.Duration // when its last command was sent
	sent     bool          // the store has a connection, as far as is known
	signals  bool          // the store has called Connecting
}

// A signaller is told when a store begins to wait for a connection, and when it sends. The link
// passes one in the context of Update, for [Connecting] to find.
type signaller interface{ signal(sent bool) }

type signallerKey struct{}

// Connecting is ratelimit.Connecting.
func Connecting(ctx context.Context) (connected func()) {
	s, ok := ctx.Value(signallerKey{}).(signaller)
	if !ok {
		return func() {}
	}
	s.signal(false)
	return func() { s.signal(true) }
}

func (a *attempt) signal(sent bool) {
	l := a.link
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.sent && a.signals && !sent { // the store is starting another command, so the last one was answered
		l.heard(a.trip.lane.node)
	}
	a.sent, a.signals, a.sentAt = sent, true, l.watch.now()
	a.deadline = a.sentAt + l.patience(a.trip.lane.node)
	if !sent && a.trip.lane.node.err == nil {
		a.deadline += setUpTime
	}
}

// patience returns how long n may be silent before an attempt is overdue. A node that was down when
// it was last tried gets only a few of its usual round trips. Otherwise each call of a quiet server
// would wait for the whole timeout.
func (l *Link) patience(n *node) time.Duration {
	if n.err == nil {
		return l.timeout
	}
	return min(max(setUpTrips*n.roundTrip, 25*time.Millisecond), l.timeout)
}

// begin returns a new attempt at t. If the trip's node has gone down, it fails t and returns nil.
func (l *Link) begin(t *trip) *attempt {
	n := t.lane.node
	if n.refusing {
		l.fail(t, n.err)
		return nil
	}
	l.startWatch()
	now := l.watch.now()
	if t.attempts++; t.attempts == 1 {
		t.since = now
	}
	a := &attempt{link: l, trip: t, deadline: now + l.patience(n), sentAt: now, sent: true}
	a.ctx, a.cancel = context.WithCancel(context.WithValue(context.Background(), signallerKey{}, a))
	l.attempts[a] = struct{}{}
	return a
}

// end ends a, and reports whether it was still under way. If it was not, the link has given up on
// it.
func (l *Link) end(a *attempt) bool {
	_, live := l.attempts[a]
	delete(l.attempts, a)
	a.cancel()
	return live
}

// giveUp ends an attempt that has had no answer.
func (l *Link) giveUp(a *attempt) {
	l.end(a)
	for _, p := range a.trip.parts {
		p.doubt = p.doubt || a.trip.lane.scripted && a.sent
	}
}

// progress notes that the store has answered some part of a.
func (l *Link) progress(a *attempt) {
	l.heard(a.trip.lane.node)
	a.deadline = max(a.deadline, l.watch.now()+l.patience(a.trip.lane.node))
}

// mayRetry reports whether to send a trip again after its attempt a ended in err. If not, it fails
// the trip, and marks the node as down if the node is at fault.
func (l *Link) mayRetry(a *attempt, err error) bool {
	t := a.trip
	spent, patience := l.watch.now()-t.since, l.timeout
	if a.signals {
		patience += setUpTime
	}
	// A connection that breaks after a command was sent may only have been idle for too long, so
	// that does not count as a failure. A new connection that is broken fails earlier, during its
	// set-up.
	if !a.sent || !isBroken(err) {
		t.failures++
		patience = l.timeout / 2
	}
	switch {
	case t.failures > 1 || spent >= patience || t.attempts > maxAttempts:
		l.goDown(t.lane.node, err, l.Group(t.parts[0].keys[0]))
	case l.canRepeat(t):
		return true
	}
	l.fail(t, err)
	return false
}

// maxAttempts bounds the retries of a trip. It is high enough to try every stale connection of a
// pool.
const maxAttempts = 1000

// canRepeat reports whether t can safely be sent again: either no attempt can have taken effect, or
// the marker would show that one has.
func (l *Link) canRepeat(t *trip) bool {
	return !slices.ContainsFunc(t.parts, func(p *part) bool { return p.doubt && (p.seq == 0 || !markerHolds(t.began, l.markerLife(t.lane.node))) })
}

// isBroken reports whether err is a failure of the connection, and not an answer from the store.
func isBroken(err error) bool {
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, driver.ErrBadConn)
}

// overdue handles an attempt that has had no answer by its deadline. It sends the trip again if the
// node is answering other trips, and otherwise fails it.
func (l *Link) overdue(a *attempt) {
	t, n := a.trip, a.trip.lane.node
	var err error = silence(l.timeout)
	if l.giveUp(a); !t.lane.scripted { // the store may need time for each key, so make later trips smaller
		t.lane.mostKeys = min(t.lane.mostKeys, max(t.keys/2, minTripKeys))
	}
	switch {
	case l.watch.elapsed-n.heardAt >= l.timeout || n.err != nil:
		l.goDown(n, err, l.Group(t.parts[0].keys[0]))
	case l.watch.elapsed-t.since >= maxQueueTime && t.resent:
		err = ErrBusy
	case l.canRepeat(t): // the node answers others, so this connection alone has gone silent
		t.resent = true
		go func() {
			if l.send(t) {
				l.work(t.lane)
			}
		}()
		return
	}
	l.fail(t, err)
}

// A silence is the error of a store that has sent nothing for that long.
type silence time.Duration

func (s silence) Error() string {
	return fmt.Sprintf("no connection or no reply within %v", time.Duration(s))
}

func (silence) Timeout() bool { return true }
