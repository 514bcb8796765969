package fleet

import (
	"slices"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/key"
	"github.com/ratelimit/ratelimit/internal/link"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// A call is an operation on its way to the store and back. It has its own copy of the steps,
// because the link may go on using them after the caller has given up.
type call struct {
	op        engine.Op
	steps     []engine.Step
	storeKeys []storeKey // one for each step
	trace     *trace     // shared with the call's pieces
	job       link.Job

	convert    bool // it is a Peek that still converts its keys to their limits, as the rest of a refused chain must
	background bool // it is a write-back or is about a loan, so it lowers no limit and never falls back

	sentAt int64 // an estimate of the store's time, set if the script needs a calendar's window

	loan booking // for a call of one step that borrows or returns tokens

	at []int // for a piece: the index of each of its steps in the whole call

	// The result.
	decided   []engine.Step
	sightings []sighting

	ownTrace trace    // what trace points to, unless the call is a piece or in the background
	names    []string // backs job.Keys
}

// A storeKey holds the names under which a step's key is stored, and what the call knows about it.
type storeKey struct {
	name, formerly string // of the count; see [BucketSettings] for formerly
	penalty        string // of the key's penalty, if the call needs that

	// formerAt and penaltyAt are the indexes of those names in the call's job, or 0 if they are not in it.
	formerAt, penaltyAt int
	penaltyValue        []byte // see Server.readPenalty

	// These are for a key that has a rival; see rivals.go.
	mayYield bool
	under    *rule.Rate

	// busyUntil is set in an outage. It is when the key would have been full without this step, on
	// the store's clock.
	busyUntil int64
}

// A trace records what happened to a call on its way, for the events.
type trace struct {
	waited, fellBack bool
	cause            error // why the store did not decide some of it
}

// These go before a bucket's owner in the store keys of sliding windows, places and penalties.
const slidingPrefix, inFlightPrefix, lockoutPrefix = "~", "=", "^"

// newCall returns a call with a copy of steps, and the store keys of each.
func (s *Server) newCall(op engine.Op, steps []engine.Step) *call {
	c := s.spareCalls.Get().(*call)
	c.op, c.trace, c.steps, c.storeKeys = op, &c.ownTrace, append(c.steps[:0], steps...), slices.Grow(c.storeKeys[:0], len(steps))[:len(steps)]
	var digest link.Digest
	for i := range steps {
		step, b := &steps[i], s.bucketOf(steps[i].Limit)
		if i == 0 || step.Key != steps[i-1].Key || step.Joined != steps[i-1].Joined {
			digest = s.link.Digest(key.Of(step.Key, step.Joined))
		}
		switch k := &c.storeKeys[i]; step.Limit.Kind {
		case rule.Sliding:
			k.name = s.link.Name(slidingPrefix+b.Owner, digest)
		case rule.InFlight:
			k.name = s.link.Name(inFlightPrefix+b.Owner, digest)
		default:
			if k.name = s.link.Name(b.Owner, digest); b.Formerly != "" && !s.link.IsOwned(b.Formerly) {
				k.formerly = s.link.Name(b.Formerly, digest)
			}
		}
		if step.Limit.Bucket.Lockout != nil && op.NeedsPenalties() {
			c.storeKeys[i].penalty = s.link.Name(lockoutPrefix+b.Owner, digest)
		}
	}
	return c
}

// recycle lets a later call use the memory of c, which the store has decided.
func (s *Server) recycle(c *call) {
	if c.job.Recycle() {
		clear(c.steps)
		clear(c.storeKeys)
		c.decided, c.sightings, c.ownTrace = nil, nil, trace{}
		s.spareCalls.Put(c)
	}
}

func (c *call) add(step engine.Step, key storeKey) {
	c.steps, c.storeKeys = append(c.steps, step), append(c.storeKeys, key)
}
