package fleet

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/key"
	"github.com/ratelimit/ratelimit/internal/link"
)

const (
	// censusPause is how often a server that is using a bucket reads how many others do.
	censusPause = 2 * time.Second

	// secondLook is when it reads again after the number has changed, whether or not calls go
	// on, so that servers which start together find each other.
	secondLook = 700 * time.Millisecond

	// A server renews its entries every renewPause while it has any calls, and an entry lasts
	// for entryLife. That is long so that a quiet server still counts: too many servers
	// only make the shares smaller.
	renewPause = time.Minute
	entryLife  = 5 * time.Minute

	// A stored list is a version, and then an entry for each server: its ID, and the Unix
	// second at which that ends. Both are little-endian and have 8 bytes.
	censusVersion = 1
	entrySize     = 16
)

// A census learns through the store how many servers use each bucket that an outage would split.
type census struct {
	renewedAt atomic.Int64 // on Server.elapsed

	mu      sync.Mutex
	id      uint64
	due     []*bucket
	running bool
}

// note is told of each call that goes to the store.
func (c *census) note(s *Server, steps []engine.Step, now time.Duration) {
	stale := func(at *atomic.Int64, after time.Duration) bool {
		last := at.Load()
		return (last == 0 || now-time.Duration(last) >= after) && at.CompareAndSwap(last, int64(now))
	}
	var due []*bucket
	if stale(&c.renewedAt, renewPause) {
		for _, b := range *s.buckets.Load() {
			if b.askedAt.Load() != 0 && stale(&b.askedAt, censusPause) {
				due = append(due, b)
			}
		}
	}
	for i := range steps {
		limit := steps[i].Limit
		if b := s.bucketOf(limit); s.modeOf(limit) == Split && stale(&b.askedAt, censusPause) {
			due = append(due, b)
		}
	}
	if due != nil {
		c.look(s, due)
	}
}

// look has the lists of buckets read, in the background.
func (c *census) look(s *Server, buckets []*bucket) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.id == 0 {
		c.id = rand.Uint64() | 1
	}
	if c.due = append(c.due, buckets...); !c.running {
		c.running = true
		go c.run(s)
	}
}

func (c *census) run(s *Server) {
	for {
		c.mu.Lock()
		due := c.due
		c.due, c.running = nil, due != nil
		c.mu.Unlock()
		if due == nil {
			return
		}
		for buckets := range slices.Chunk(due, 256) {
			c.read(s, buckets)
		}
	}
}

func (c *census) read(s *Server, buckets []*bucket) {
	jobs, before := make([]*link.Job, len(buckets)), make([]int64, len(buckets))
	for i, b := range buckets {
		name := s.link.Name("#servers", s.link.Digest(key.Key{First: b.Owner}))
		before[i], jobs[i] = b.servers.Load(), &link.Job{Keys: []string{name}, Task: link.TaskFunc(func(now int64, list link.Values) func() {
			servers := c.enrol(now/int64(time.Second), list)
			return func() { b.servers.Store(servers) }
		})}
	}
	s.link.Start(jobs...)
	var changed []*bucket
	for i, b := range buckets {
		if s.link.Wait(context.Background(), jobs[i]) == nil && b.servers.Load() != before[i] &&
			s.elapsed()-time.Duration(b.askedAt.Load()) < secondLook {
			changed = append(changed, b)
		}
	}
	if changed != nil {
		time.AfterFunc(secondLook, func() { c.look(s, changed) })
	}
}

// enrol makes sure that this server is in a stored list, and returns how many are.
func (c *census) enrol(now int64, list link.Values) (servers int64) {
	stored := list.Get(0)
	if len(stored)%entrySize != 1 || stored[0] != censusVersion {
		stored = []byte{censusVersion}
	}
	life := int64(entryLife / time.Second)
	next, fresh := []byte{censusVersion}, false
	for entry := range slices.Chunk(stored[1:], entrySize) {
		id, left := binary.LittleEndian.Uint64(entry), int64(binary.LittleEndian.Uint64(entry[8:]))-now
		if id == c.id {
			fresh = left > life-int64(renewPause/time.Second)
		} else if 0 < left && left <= 2*life {
			next = append(next, entry...)
		}
	}
	next = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(next, c.id), uint64(now+life))
	if !fresh {
		list.Set(0, next, entryLife)
	}
	return int64(len(next) / entrySize)
}
