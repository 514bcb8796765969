package fleet

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/link"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// A Mode says what a bucket does while its store is down.
type Mode uint8

// The modes.
const (
	ByLimit Mode = iota // Whole for a limit that fills within a minute, and otherwise Split
	Whole               // each server allows the whole limit
	Split               // each server allows an equal share of it
	Fail                // its calls fail
)

// splits reports whether m divides a limit between the servers.
func (m Mode) splits(limit *rule.Rate) bool {
	return m == Split || m == ByLimit && limit.FillTime() > int64(time.Minute)
}

func (s *Server) failsClosed(c *call) bool {
	return slices.ContainsFunc(c.steps, func(step engine.Step) bool {
		return s.bucketOf(step.Limit).InOutage == Fail && !step.Limit.Bucket.Shadow
	})
}

// copies is the bookkeeping for the fallback's copies. The server copies each level that the store
// returns into the bucket's own table, and the fallback starts from those.
type copies struct {
	ahead  atomic.Int64      // how far the store's clock is ahead of the limiter's Mono; 0 if not known
	newest [256]atomic.Int64 // the store's time in the newest reply, for keys by their hash
}

// keepCopies copies the levels that the store gave for c into the tables.
func (s *Server) keepCopies(c *call) {
	mono := s.memory.Clock.Now().Mono
	ahead := (c.decided[0].Level.Now.Unix() - mono) / rule.Micro * rule.Micro
	s.copies.ahead.Store(ahead)
	now := rule.Time{Mono: mono, Steady: mono + ahead}
	for i := range c.decided {
		step := &c.decided[i]
		if s.bucketOf(step.Limit).InOutage == Fail && !step.InFlight() || step.Limit.Owner == nil { // a limit with no Owner was made up by call.load
			continue
		}
		// Replies are handled in any order, and an older one must not give tokens back.
		seen := &s.copies.newest[codeOf(step)%uint64(len(s.copies.newest))]
		newest := step.Level.Now.Mono > seen.Load()
		if newest {
			seen.Store(step.Level.Now.Mono)
		}
		s.memory.SaveCopy(c.op, step, now, ahead, newest || c.op == engine.Refund || c.op == engine.Reset)
	}
}

// fallBack decides c in memory, and records what it uses for the write-back. The results are
// converted to the store's clock, as if the store had given them.
func (s *Server) fallBack(c *call, doubt *link.Doubt) {
	now, ahead := s.now()
	for i := range c.steps {
		look := []engine.Step{c.steps[i].Request()}
		s.memory.InMemory(engine.Peek, look, now)
		c.storeKeys[i].busyUntil = now.Steady + look[0].Level.Wait(look[0].Limit.Burst)
		c.steps[i].Shares = s.sharesOf(c.steps[i].Limit)
	}
	shiftReceipts(c.steps, -ahead)
	s.memory.InMemory(c.op, c.steps, now)
	shiftReceipts(c.steps, ahead)
	for i := range c.steps {
		step := &c.steps[i]
		step.Level.Load(step.Level.State().Shift(ahead), &step.Limit.Rate, onStoreClock(step.Level.Now))
		step.Penalty = step.Penalty.Shift(ahead)
		switch {
		case c.op == engine.Refund:
		case doubt != nil:
			step.Origin = engine.Doubted
		default:
			step.Origin = engine.Fallback
		}
	}
	s.recordPenalties(c)
	s.recordWriteBacks(c, doubt)
}

func shiftReceipts(steps []engine.Step, d int64) {
	for i := range steps {
		if !steps[i].Limit.Window && steps[i].Receipt != (rule.Receipt{}) {
			steps[i].Receipt = steps[i].Receipt.Shift(d)
		}
	}
}

// sharesOf returns into how many shares an outage divides a limit.
func (s *Server) sharesOf(limit *engine.Limit) int64 {
	if b := s.bucketOf(limit); b.InOutage.splits(&limit.Rate) {
		return max(b.servers.Load(), 1)
	}
	return 1
}
