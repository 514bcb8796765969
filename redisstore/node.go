package redisstore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	maxSenders = 3    // script runs under way at once, so that Redis and this process work side by side
	flightKeys = 32   // a flight takes no further request once it has this many keys
	maxFlights = 1024 // that may be queued

	senderIdle = 200 * time.Millisecond // after which a sender ends
	probePause = 200 * time.Millisecond // between tries of a node that is down
)

var (
	errQueueFull = errors.New("redisstore: too many calls are waiting for Redis")
	errMoving    = errors.New("redisstore: the keys are moving between nodes")
)

// A node is the queue to one server, and what is known of its health.
type node struct {
	link  *link
	queue chan *flight

	mu      sync.Mutex
	open    *flight // the last in the queue, if it takes more requests
	senders int     // not counting those that are stuck on a flight that timed out
	err     error   // why the server is down; a goroutine probes it meanwhile
}

// A flight is the requests of one round trip.
type flight struct {
	requests []request
	keys     int
	sent     bool // a sender has it

	result atomic.Pointer[result] // set once
	ctx    context.Context        // done once result is set
	land   context.CancelFunc
	timer  *time.Timer
}

type result struct {
	replies []string
	err     error
}

// A ticket is a request's place on a flight, or why it has none.
type ticket struct {
	flight *flight
	place  int
	err    error
}

func newNode(k *link) *node { return &node{link: k, queue: make(chan *flight, maxFlights)} }

func (n *node) enqueue(r request) ticket {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.err != nil {
		return ticket{err: n.err}
	}
	f := n.open
	if f == nil || f.keys >= flightKeys {
		if len(n.queue) == maxFlights {
			n.fail(errQueueFull, r.keys[0])
			return ticket{err: errQueueFull}
		}
		f = n.newFlight()
	}
	f.requests, f.keys = append(f.requests, r), f.keys+len(r.keys)
	return ticket{flight: f, place: len(f.requests) - 1}
}

// newFlight queues an empty flight. The caller holds n.mu, and adds a request.
func (n *node) newFlight() *flight {
	f := new(flight)
	f.ctx, f.land = context.WithCancel(context.Background())
	// A default client would wait seconds for a reply, whatever its context says.
	f.timer = time.AfterFunc(n.link.timeout, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.finish(f, nil, fmt.Errorf("redisstore: no connection or no reply within %v", n.link.timeout)) && f.sent {
			n.senders--
		}
	})
	n.open = f
	n.queue <- f
	if n.senders < maxSenders {
		n.senders++
		go n.send()
	}
	return f
}

// wait returns the reply. If ctx ends first, the request may still be carried out.
func (t ticket) wait(ctx context.Context) (string, error) {
	if t.err != nil {
		return "", t.err
	}
	select {
	case <-t.flight.ctx.Done():
	case <-ctx.Done():
		return "", ctx.Err()
	}
	switch r := t.flight.result.Load(); {
	case r.err != nil:
		return "", r.err
	case r.replies[t.place] == "":
		return "", errMoving
	default:
		return r.replies[t.place], nil
	}
}

// send runs flights until there are none, or one has timed out.
func (n *node) send() {
	idle := time.NewTicker(senderIdle)
	defer idle.Stop()
	for busy := true; ; {
		select {
		case f := <-n.queue:
			if busy = true; !n.fly(f) {
				return
			}
		case <-idle.C:
			if !busy && n.retire() {
				return
			}
			busy = false
		}
	}
}

func (n *node) retire() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.queue) > 0 {
		return false
	}
	n.senders--
	return true
}

// fly runs f. It reports false if f timed out meanwhile: the sender has then been written off.
func (n *node) fly(f *flight) bool {
	n.mu.Lock()
	if n.open == f {
		n.open = nil
	}
	f.sent = f.result.Load() == nil
	n.mu.Unlock()
	if !f.sent {
		return true
	}

	replies, err := n.link.run(f.ctx, f.requests)
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.finish(f, replies, err)
}

// finish gives f its results, unless it has them. The caller holds n.mu.
func (n *node) finish(f *flight, replies []string, err error) bool {
	if f.result.Load() != nil {
		return false
	}
	if n.open == f {
		n.open = nil
	}
	if err != nil {
		n.fail(err, f.requests[0].keys[0])
	}
	f.result.Store(&result{replies, err})
	f.timer.Stop()
	f.land()
	return true
}

// fail begins an outage of the server that holds key, and ends the wait of the
// flights in the queue. The caller holds n.mu.
func (n *node) fail(err error, key string) {
	if n.err != nil {
		return
	}
	n.err = err
	n.link.setDown(n, err)
	go n.probe(tagOf(key) + ":probe")
	for {
		select {
		case f := <-n.queue:
			n.finish(f, nil, err)
		default:
			return
		}
	}
}

// probe ends the outage once the script can write key in good time. A server that
// is read-only or out of memory still answers a PING.
func (n *node) probe(key string) {
	k := n.link
	for {
		time.Sleep(probePause)
		if k.cluster != nil {
			k.cluster.ReloadState(context.Background()) // a replica may have taken over
		}
		start := time.Now()
		_, err := k.run(context.Background(), []request{{[]string{key}, k.probe}})
		if errors.Is(err, redis.ErrClosed) {
			return
		}
		if err == nil && time.Since(start) <= k.timeout {
			break
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.err = nil
	k.setDown(n, nil)
}
