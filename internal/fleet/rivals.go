package fleet

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// During a rolling deploy, servers draw from one key under different limits. The other limit is
// this server's rival. If each server kept converting the key to its own limit, nearly every call
// would need Update, and those would conflict.
//
// So a server that has converted a key, and then finds it back under a faster limit, yields: it
// leaves the key under that limit, and enforces only its own burst. It stops yielding when any
// server changes the key's limit again.

const (
	// rivalLife is how long a server remembers that it has changed a key's limit, and so the longest that it yields.
	rivalLife = time.Minute

	maxRivals = 4096
)

// rivals records the keys that this server has lately found under another limit.
type rivals struct {
	count atomic.Int32 // len(byCode)

	mu      sync.Mutex
	byCode  map[uint64]rival
	sweptAt time.Duration
}

type rival struct {
	own   *engine.Limit // this server's limit for the key
	since time.Duration // when the server converted the key to own, on Server.elapsed
	under *rule.Rate    // the rate that it yields to, or nil
}

// A sighting says that the key of a step was found under another limit. If the server yielded,
// under is that limit's rate. If it converted the key, under is nil.
type sighting struct {
	step  int
	under *rule.Rate
}

// yieldsTo returns the rival's rate if r should stay under it, or nil if r should be saved under
// the limit of s.
func (k *storeKey) yieldsTo(s *engine.Step, r *rule.Record) *rule.Rate {
	switch stored := r.State.Rate; {
	case !k.mayYield:
	case stored == nil || r.State.IsFull(r.Now):
		return k.under
	case r.State.Next == nil && stored.Outranks(&s.Limit.Rate):
		return stored
	}
	return nil
}

// recall marks the store keys of c that have a known rival, before c is sent.
func (all *rivals) recall(c *call, now time.Duration) {
	if all.count.Load() == 0 || c.op == engine.Refund || c.op == engine.Reset {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if now-all.sweptAt > time.Second {
		all.sweptAt = now
		maps.DeleteFunc(all.byCode, func(_ uint64, r rival) bool { return now-r.since > rivalLife })
		all.count.Store(int32(len(all.byCode)))
	}
	for i := range c.steps {
		if r := all.byCode[codeOf(&c.steps[i])]; r.own == c.steps[i].Limit {
			c.storeKeys[i].mayYield, c.storeKeys[i].under = true, r.under
		}
	}
}

// note updates the rivals from the sightings of c, after the store has decided it.
func (all *rivals) note(c *call, now func() time.Duration) {
	if c.sightings == nil && all.count.Load() == 0 || c.op == engine.Peek {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	for i := range c.steps {
		if code := codeOf(&c.steps[i]); c.storeKeys[i].under != nil && all.byCode[code].own != nil {
			all.byCode[code] = rival{own: all.byCode[code].own, since: all.byCode[code].since} // unless it is sighted again
		}
	}
	for _, seen := range c.sightings {
		step := &c.steps[seen.step]
		r, known := all.byCode[codeOf(step)]
		if r.under = seen.under; seen.under == nil {
			r.own, r.since = step.Limit, now()
		}
		if all.byCode == nil {
			all.byCode = map[uint64]rival{}
		}
		if known || seen.under == nil && len(all.byCode) < maxRivals {
			all.byCode[codeOf(step)] = r
		}
	}
	all.count.Store(int32(len(all.byCode)))
}
