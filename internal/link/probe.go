package link

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"sync"
	"time"
)

const (
	// probePause is the time between tries of a node that is down.
	probePause = 150 * time.Millisecond

	// probeFor is how long after the link's last job it goes on probing, if no listener is waiting.
	probeFor = 700 * time.Millisecond
)

// A prober keeps trying to write to a node that is down. A read would prove too little, because a
// store that is read-only or out of memory still answers reads.
type prober struct {
	ctx      context.Context
	stop     context.CancelFunc
	nextAt   time.Duration
	rounds   int
	answered bool // a probe has come back

	waiting []*Listener // keeps them alive, so that a limiter that the program has dropped still writes back
}

func (l *Link) startProbing(n *node) {
	if n.err != nil && n.probing == nil {
		l.startWatch()
		n.probing = new(prober)
		n.probing.ctx, n.probing.stop = context.WithCancel(context.Background())
	}
}

func (n *node) stopProbing() {
	if n.probing != nil {
		n.probing.stop()
	}
	n.probing, n.refusing = nil, false
}

// keepProbing sends the next probes to n if they are due, or stops probing if nobody needs the
// node.
func (l *Link) keepProbing(n *node, now time.Duration) {
	p := n.probing
	p.waiting = p.waiting[:0]
	for _, ref := range l.listeners {
		if listener := ref.Value(); listener != nil && listener.Waiting() {
			p.waiting = append(p.waiting, listener)
		}
	}
	if now-l.usedAt > probeFor && (len(p.waiting) == 0 || errors.Is(n.err, os.ErrClosed)) {
		n.stopProbing()
		return
	}
	if now < p.nextAt {
		return
	}
	// If no probe comes back, the client's pool may be full of dead connections. The client opens a
	// new one only when all of those are in use, so send more and more probes at once.
	probes := 1
	if !p.answered && p.rounds < 4 {
		probes = [...]int{1, 4, 8, 16}[p.rounds]
	}
	p.nextAt, p.rounds = now+probePause, p.rounds+1
	for range probes {
		// A probe occupies a connection while it waits, so only every eighth round waits for a slow
		// set-up.
		patience := l.probeTime(n)
		if p.rounds%8 == 0 {
			patience += setUpTime
		}
		go l.probe(n, p, l.inGroup(n.group, "#probe:"+rand.Text()[:16]), patience, l.probeTime(n))
	}
}

// probeTime is how quick each round trip of a probe must be to end an outage.
func (l *Link) probeTime(n *node) time.Duration {
	return max(l.timeout, defaultTimeout, min(setUpTrips*n.roundTrip, setUpTime))
}

// setUpTrips is about how many round trips a new connection and a probe on it take.
const setUpTrips = 8

// A probeContext gives each round trip of a probe its own timeout, if the store calls [Connecting]
// for each. Its deadline moves to match, for stores that look only at the deadline.
type probeContext struct {
	context.Context
	timer *time.Timer // cancels it
	each  time.Duration

	mu               sync.Mutex
	sentAt, deadline time.Time // of the last command
}

func (c *probeContext) Deadline() (time.Time, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.deadline, true
}

func (c *probeContext) signal(sent bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if sent && c.timer.Stop() {
		c.timer.Reset(c.each)
		c.sentAt = time.Now()
		c.deadline = c.sentAt.Add(c.each)
	}
}

// end reports whether the last round trip took too long.
func (c *probeContext) end() (late bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.timer.Stop()
	return time.Since(c.sentAt) > c.each
}

// probe tries one write to n, and records whether the node is up. It allows the time patience for
// getting a connection, and the time each for every round trip after that.
func (l *Link) probe(n *node, p *prober, key string, patience, each time.Duration) {
	base, cancel := context.WithCancel(p.ctx)
	defer cancel()
	ctx := &probeContext{Context: base, timer: time.AfterFunc(patience, cancel), each: each, sentAt: time.Now(), deadline: time.Now().Add(patience)}
	err := l.callUpdate(context.WithValue(ctx, signallerKey{}, ctx), []string{key}, func(time.Time, [][]byte) []Write {
		return []Write{{Value: []byte("probe"), TTL: time.Second}}
	})
	if ctx.end() && err == nil {
		err = silence(l.timeout)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if n.probing != p {
		return
	}
	if p.answered = true; err == nil {
		l.heard(n)
	}
	l.setCause(n, err)
}
