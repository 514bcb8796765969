package fleet

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/rule"
)

const (
	// A refusal is remembered for this long. So a refund or reset on another server may take that
	// long to show here.
	refusalLife        = 100 * time.Millisecond
	batchedRefusalLife = 750 * time.Millisecond

	// floodFrom is how many refusals of one call in quick succession make a flood.
	floodFrom = 3

	// maxRemembered is the most steps in all remembered refusals, at about 300 bytes each.
	maxRemembered = 16_384
)

// refusals remembers the calls that the store has lately refused. When the same call is refused
// again and again, the server answers it from memory, which spares the store a flood.
type refusals struct {
	floods atomic.Int32 // how many of byCall have reached floodFrom

	// changes counts this server's changes to keys, by the hash of the key. A remembered refusal is
	// no longer used once a count for one of its keys has moved.
	changes [256]atomic.Uint32

	mu     sync.Mutex
	byCall map[uint64]*refusal
	steps  int
	swept  moment
}

// A refusal is a refused call as the store decided it.
type refusal struct {
	*call
	at      moment
	life    time.Duration
	changes uint32 // from changesTo, before the call was sent
	strikes int    // the refusals in quick succession, up to floodFrom
}

func (r *refusals) counterOf(s *engine.Step) *atomic.Uint32 {
	return &r.changes[codeOf(s)%uint64(len(r.changes))]
}

// changesTo returns a number that differs once this server has changed any key of steps.
func (r *refusals) changesTo(steps []engine.Step) (sum uint32) {
	for i := range steps {
		sum += r.counterOf(&steps[i]).Load()
	}
	return sum
}

// noteChanges is called after each call that went to the store, and counts the keys that it may
// have changed.
func (s *Server) noteChanges(op engine.Op, steps []engine.Step) {
	if op == engine.Peek || op.Draws() && isRefused(op, steps) {
		return
	}
	for i := range steps {
		s.refusals.counterOf(&steps[i]).Add(1)
	}
}

// isRefused reports whether nothing of a call was admitted.
func isRefused(op engine.Op, steps []engine.Step) bool {
	for i := range steps {
		if refuses := steps[i].Refuses(); refuses == (op == engine.Take) {
			return refuses
		}
	}
	return op == engine.Each
}

// signature returns a hash of what a call asks for. It returns 0 if only the store may answer the
// call: if the call may be held, draws places, or may cross a warning threshold even when refused.
func signature(op engine.Op, steps []engine.Step) uint64 {
	hash := uint64(op)
	for i := range steps {
		s := &steps[i]
		if b := s.Limit.Bucket; s.Hold > 0 || s.Ahead > 0 || s.InFlight() || b.CountRefused && b.WarnAt > 0 {
			return 0
		}
		hash = (hash*31 + codeOf(s) + uint64(s.Cost)<<16 + uint64(s.Keep)<<40) * 0x9e3779b97f4a7c15
	}
	return hash | 1
}

func sameRequest(a, b engine.Step) bool {
	return a.Limit == b.Limit && a.Hash == b.Hash && a.Cost == b.Cost && a.Keep == b.Keep && a.Sheds == b.Sheds
}

func samePenalty(a, b engine.Step) bool { return a.Penalty == b.Penalty }

// noteRefusal remembers c if the store has refused it. changes is the result of changesTo from
// before c was sent.
func (s *Server) noteRefusal(c *call, changes uint32) {
	if !isRefused(c.op, c.decided) {
		return
	}
	id := signature(c.op, c.decided)
	if id == 0 {
		return
	}
	next := &refusal{call: &call{op: c.op, steps: slices.Clone(c.decided), storeKeys: slices.Clone(c.storeKeys)}, at: s.moment(), life: batchedRefusalLife, changes: changes, strikes: 1}
	for i := range next.steps {
		step := &next.steps[i]
		if step.Key = ""; step.Refuses() && !step.Limit.Bucket.Batched {
			next.life = refusalLife
		}
	}

	r := &s.refusals
	r.mu.Lock()
	defer r.mu.Unlock()
	if last := r.byCall[id]; last != nil {
		if _, recent := next.at.since(last.at, last.life+refusalLife); recent {
			next.strikes = min(last.strikes+1, floodFrom)
		}
		r.remove(id)
	}
	if r.sweep(next.at); r.steps+len(next.steps) > maxRemembered {
		return
	}
	if r.byCall == nil {
		r.byCall = map[uint64]*refusal{}
	}
	if r.byCall[id], r.steps = next, r.steps+len(next.steps); next.strikes == floodFrom {
		r.floods.Add(1)
	}
}

func (r *refusals) remove(id uint64) {
	old := r.byCall[id]
	if r.steps -= len(old.steps); old.strikes == floodFrom {
		r.floods.Add(-1)
	}
	delete(r.byCall, id)
}

// sweep forgets the refusals that are too old to matter, once in a while.
func (r *refusals) sweep(now moment) {
	if _, recent := now.since(r.swept, 2*refusalLife); recent {
		return
	}
	r.swept = now
	for id, old := range r.byCall {
		if _, recent := now.since(old.at, old.life+refusalLife); !recent {
			r.remove(id)
		}
	}
}

// answerFromRefusals refuses a call without asking the store, if it is part of a flood and the
// remembered levels show that it would be refused again. It reports whether it did.
func (s *Server) answerFromRefusals(op engine.Op, steps []engine.Step) bool {
	r := &s.refusals
	if r.floods.Load() == 0 {
		return false
	}
	id, now := signature(op, steps), s.moment()
	r.mu.Lock()
	r.sweep(now)
	last := r.byCall[id]
	answered := last != nil && last.strikes == floodFrom && last.changes == r.changesTo(steps) && last.repeat(op, steps, now)
	r.mu.Unlock()

	for i := range steps {
		if answered && steps[i].Taken > 0 { // by a bucket that counts refused calls
			s.editWriteBacks(&call{steps: steps[i : i+1], storeKeys: last.storeKeys[i : i+1]}, always, func(w *writeBack, _ int, now rule.Time) bool {
				w.tokens += steps[i].Taken
				s.writeBacks.lastsUntil(now.Mono + w.limit.FillTime())
				return true
			})
			s.sendWriteBacksIn(refusalLife)
		}
	}
	return answered
}

// repeat decides steps on the remembered levels of r, and reports whether they are refused again.
// If they are not, it leaves no result in them.
func (r *refusal) repeat(op engine.Op, steps []engine.Step, now moment) bool {
	age, fresh := now.since(r.at, r.life)
	if !fresh || op != r.op || !slices.EqualFunc(steps, r.steps, sameRequest) {
		return false
	}
	age = age / rule.Micro * rule.Micro
	for i := range steps {
		s := &steps[i]
		s.Level, s.Lent, s.Penalty = r.steps[i].Level, r.steps[i].Lent, r.steps[i].Penalty
		s.Level.Advance(age)
	}
	engine.Decide(op, steps)
	refused := isRefused(op, steps) && slices.EqualFunc(steps, r.steps, samePenalty) // the store must hear of a breach
	for i := range steps {
		if s := &steps[i]; !refused {
			*s = s.Request()
		} else if s.Taken > 0 {
			// Remember the charge. It was made on the level as it is now, which may have refilled
			// since the store's reply.
			r.steps[i].Level.Load(s.Level.State(), &s.Limit.Rate, r.steps[i].Level.Now)
		}
	}
	return refused
}
