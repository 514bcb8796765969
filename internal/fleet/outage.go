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

func (s *Server) modeOf(limit *engine.Limit) Mode {
	switch mode := s.bucketOf(limit).InOutage; {
	case mode != ByLimit:
		return mode
	case limit.FillTime() <= int64(time.Minute):
		return Whole
	}
	return Split
}

func (s *Server) failsClosed(c *call) bool {
	return slices.ContainsFunc(c.steps, func(step engine.Step) bool {
		return s.bucketOf(step.Limit).InOutage == Fail && !step.Limit.Bucket.Shadow
	})
}

// copies is what a server needs to keep the last state that it saw of each key in its
// buckets' own tables, from which it goes on in an outage.
type copies struct {
	ahead  atomic.Int64      // how far the store's clock is ahead of the limiter's Mono; 0 if not known
	newest [256]atomic.Int64 // the store's time in the newest reply, for keys by their hash
}

// now returns the time for the tables, and how far the store's clock is ahead of its Mono.
// Fixed windows in the tables run on the store's clock, as far as that is known.
func (s *Server) now() (_ rule.Time, ahead int64) {
	t := s.memory.Clock.Now()
	if ahead = s.copies.ahead.Load(); ahead == 0 {
		ahead = (t.Steady - t.Skew - t.Mono) / rule.Micro * rule.Micro
	}
	return rule.Time{Mono: t.Mono, Steady: t.Mono + ahead, Lag: t.Lag}, ahead
}

// onStoreClock returns a time for the tables as the store would show it.
func onStoreClock(t rule.Time) rule.Time {
	return rule.Time{Mono: t.Steady, Steady: t.Steady, Lag: t.Lag}
}

// keepCopies copies the levels that the store gave for c into the tables.
func (s *Server) keepCopies(c *call) {
	mono := s.memory.Clock.Now().Mono
	ahead := (c.decided[0].Level.Now.Unix() - mono) / rule.Micro * rule.Micro
	s.copies.ahead.Store(ahead)
	now := rule.Time{Mono: mono, Steady: mono + ahead}
	for i := range c.decided {
		step := &c.decided[i]
		if s.bucketOf(step.Limit).InOutage == Fail || step.Limit.Owner == nil { // see call.load for the second
			continue
		}
		// Callers get their replies in any order, so an older one must not give tokens back.
		seen := &s.copies.newest[codeOf(step)%uint64(len(s.copies.newest))]
		newest := step.Level.Now.Mono > seen.Load()
		if newest {
			seen.Store(step.Level.Now.Mono)
		}
		s.memory.Keep(step, step.Level.State().Shift(-ahead), now, newest || c.op == engine.Refund || c.op == engine.Reset)
	}
}

// fallBack decides c in memory, and records what it uses for the store.
func (s *Server) fallBack(c *call, doubt *link.Doubt) {
	s.deciding.Lock()
	now, ahead := s.now()
	if c.op.Together() {
		s.decideShares(c.op, c.steps, now, ahead)
	} else {
		for i := range c.steps {
			s.decideShares(c.op, c.steps[i:i+1], now, ahead)
		}
	}
	s.deciding.Unlock()
	s.recordDebts(c, doubt)
}

// decideShares decides a chain, or one step, on this server's share of each key.
//
// A table holds the whole of a key, as the store last showed it. For a share of 1/n, each
// token counts n times, as if all n servers drew alike. A draw needs only the first of the
// last n, which rounds the share up and leaves each server at least one token.
func (s *Server) decideShares(op engine.Op, steps []engine.Step, now rule.Time, ahead int64) {
	scaled := make([]engine.Step, len(steps))
	for i := range steps {
		step, n := &scaled[i], s.sharesOf(steps[i].Limit)
		if *step = steps[i]; !step.Limit.Window {
			step.Receipt = step.Receipt.Shift(-ahead)
		}
		switch {
		case n == 1:
		case op > engine.Peek:
			step.Cost = times(step.Cost, n)
		case step.Cost > 0:
			// The one token that is both ahead and lent changes no wait. It keeps a held
			// call from reserving, which its line could not do in shares.
			step.Ahead, step.Lent = times(step.Ahead, n)+times(step.Cost-1, n-1)+1, 1
		}
	}
	s.memory.InMemory(op, scaled, now)

	for i := range steps {
		step, n := &scaled[i], s.sharesOf(steps[i].Limit)
		if n > 1 && op <= engine.Peek && step.Cost > 0 {
			if step.Outcome == engine.Charged {
				s.chargeOthers(step, n, now)
			}
			if step.Outcome != engine.Queued {
				step.Ahead, step.Lent = step.Ahead-1, 0
			}
		}
		step.Cost, step.Receipt = steps[i].Cost, steps[i].Receipt
		step.Level.Load(step.Level.State().Shift(ahead), &step.Limit.Rate, onStoreClock(step.Level.Now))
		steps[i] = *step
	}
}

// chargeOthers charges the key of step for the other servers' shares of its cost.
func (s *Server) chargeOthers(step *engine.Step, n int64, now rule.Time) {
	others := []engine.Step{step.Request()}
	if others[0].Cost = times(step.Cost, n-1); step.Limit.Window {
		others[0].Cost = min(others[0].Cost, max(step.Limit.Burst-step.Level.Used(), 0)) // the next window starts afresh
	}
	s.memory.InMemory(engine.Charge, others, now)
	step.Level = others[0].Level
}

// sharesOf returns into how many shares an outage divides a limit.
func (s *Server) sharesOf(limit *engine.Limit) int64 {
	if s.modeOf(limit) != Split {
		return 1
	}
	return max(s.bucketOf(limit).servers.Load(), 1)
}

// times returns tokens × n, up to the most that a key can owe.
func times(tokens, n int64) int64 { return min(tokens, rule.MaxTokens/max(n, 1)) * n }
