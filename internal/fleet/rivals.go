package fleet

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// In a rolling deploy, servers draw from one key under different limits. If each put the key
// under its own, nearly every call would need Update, and they would conflict. So a server
// that finds a key changed back to a faster limit yields: it leaves the key under that
// limit, and only keeps to its own burst. That ends when any server changes the key again.

const (
	// rivalLife is how long a server remembers that it has changed a key's limit, and so the longest that it yields.
	rivalLife = time.Minute

	maxRivals = 4096
)

// rivals are the keys that a server has lately found under another limit.
type rivals struct {
	count atomic.Int32 // len(byCode)

	mu      sync.Mutex
	byCode  map[uint64]rival
	sweptAt time.Duration
}

type rival struct {
	own   *engine.Limit
	since time.Duration // when the server put the key under that, on Server.elapsed
	under *rule.Rate    // to which it yields, or nil
}

// A sighting says that the key of a step was under another limit, and is still under it unless that is nil.
type sighting struct {
	step  int
	under *rule.Rate
}

// yieldsTo returns the rate to leave r under, or nil for the limit of s.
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

// recall tells the keys of c what is known of their rivals.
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

// note takes in what the store has shown of the keys of c.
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
