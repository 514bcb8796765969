package fleet

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/key"
	"github.com/ratelimit/ratelimit/internal/link"
	"github.com/ratelimit/ratelimit/internal/rule"
)

const (
	// censusPause is how often a server that has calls reads the list of servers.
	censusPause = 2 * time.Second

	// secondLook is how soon a server reads the list again after finding it changed, even if it has
	// no calls. That way servers that start together find each other.
	secondLook = 700 * time.Millisecond

	// A server renews its entry every renewPause while it has calls. A server that has had calls
	// throughout busyLife drops entries older than that, because those servers would have had calls
	// too if they were alive. In a quiet fleet an old entry proves little, so it lasts for
	// quietLife.
	renewPause, busyLife, quietLife = time.Minute, 5 * time.Minute, time.Hour

	// The stored list is a version, and then an entry for each server: its ID and the Unix second
	// of its renewal, both little-endian with 8 bytes, and the filter of its buckets.
	censusVersion = 1
	entrySize     = 16 + len(filter{})
)

// A filter is a Bloom filter of buckets. A false match counts one server too many, which only makes
// the shares smaller.
type filter [32]byte

func filterOf(hash [32]byte) (f filter) {
	for _, bit := range hash[:3] {
		f[bit/8] |= 1 << (bit % 8)
	}
	return f
}

func (f filter) with(other *filter) filter {
	for i := range f {
		f[i] |= other[i]
	}
	return f
}

// A census counts the servers that have declared each bucket, so that they can split its limit in
// an outage. Each server enters itself in a list in the store, and reads the other entries.
type census struct {
	needed  atomic.Bool  // an outage would split some limit
	askedAt atomic.Int64 // when a read last began, on Server.elapsed; 0 to read at the next call

	mu        sync.Mutex // held while the list is read; guards what follows
	id        uint64
	servers   int
	readAt    time.Duration
	busySince time.Duration
}

// Expect must be called with each limit that a bucket with the given mode may apply. It turns the
// census on if an outage would split that limit.
func (s *Server) Expect(mode Mode, limit *rule.Rate) {
	if mode.splits(limit) {
		s.census.needed.Store(true)
	}
}

// note is called for each call that goes to the store. It starts a read in the background if one is
// due.
func (c *census) note(s *Server, now time.Duration) {
	last := c.askedAt.Load()
	if c.needed.Load() && (last == 0 || now-time.Duration(last) >= censusPause) && c.askedAt.CompareAndSwap(last, int64(now)) {
		go c.read(s)
	}
}

// read renews this server's entry in the list, and updates each bucket's count of servers.
func (c *census) read(s *Server) {
	if !c.mu.TryLock() {
		return
	}
	defer c.mu.Unlock()
	began, buckets := s.elapsed(), *s.buckets.Load()
	if c.id == 0 || began-c.readAt > renewPause {
		c.busySince = began
	}
	if c.readAt = began; c.id == 0 {
		c.id = rand.Uint64() | 1
	}
	self := enrolment{id: c.id, life: quietLife}
	if began-c.busySince > busyLife {
		self.life = busyLife
	}
	for _, b := range buckets {
		self.buckets = self.buckets.with(&b.bits)
	}

	var found []filter
	j := &link.Job{Keys: []string{s.link.Name("#servers", s.link.Digest(key.Key{}))}, Alone: true, Chore: true}
	j.Task = link.TaskFunc(func(now int64, list link.Values) func() {
		servers := self.enrol(now/int64(time.Second), list)
		return func() { found = servers }
	})
	if s.link.Start(j); s.link.Wait(context.Background(), j) != nil {
		return
	}
	for _, b := range buckets {
		var n int64
		for _, server := range found {
			if server.with(&b.bits) == server {
				n++
			}
		}
		b.servers.Store(n)
	}
	if len(found) != c.servers && s.elapsed()-time.Duration(c.askedAt.Load()) < secondLook {
		time.AfterFunc(secondLook, func() { c.read(s) })
	}
	c.servers = len(found)
}

// An enrolment is what a server enters in the stored list.
type enrolment struct {
	id      uint64
	buckets filter
	life    time.Duration // the age at which it drops the entries of other servers
}

// enrol adds or renews the server's entry, and drops entries that are too old. It returns the
// filter of every server in the list.
func (e *enrolment) enrol(now int64, list link.Values) (servers []filter) {
	le, stored := binary.LittleEndian, list.Get(0)
	if len(stored)%entrySize != 1 || stored[0] != censusVersion {
		stored = []byte{censusVersion}
	}
	next, fresh := []byte{censusVersion}, false
	for entry := range slices.Chunk(stored[1:], entrySize) {
		age, buckets := now-int64(le.Uint64(entry[8:])), filter(entry[16:])
		if le.Uint64(entry) == e.id {
			fresh = age < int64(renewPause.Seconds()) && buckets == e.buckets
		} else if max(age, -age) <= int64(e.life.Seconds()) {
			next, servers = append(next, entry...), append(servers, buckets)
		}
	}
	next = append(le.AppendUint64(le.AppendUint64(next, e.id), uint64(now)), e.buckets[:]...)
	if !fresh || len(next) != len(stored) {
		list.Set(0, next, quietLife)
	}
	return append(servers, e.buckets)
}
