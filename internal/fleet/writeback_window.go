package fleet

import (
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// A window may end while a write-back is on its way, and the tokens must not then be charged to the
// next window. So the step of a write-back carries the end of its window in Receipt.Until.

// windowAt returns the bounds of the fixed or calendar window of r at a time on the store's clock.
func windowAt(r *rule.Rate, t int64) (start, end int64) {
	if r.Calendar != nil {
		return r.Calendar.Window(t)
	}
	start = t - t%r.Tick
	return start, start + r.Tick
}

// chargeAt returns a write-back's step for tokens that are owed under limit at the time now.
func chargeAt(limit *engine.Limit, tokens int64, now rule.Time) engine.Step {
	step := engine.Step{Limit: limit, Cost: tokens}
	if limit.Window {
		_, step.Receipt.Until = windowAt(&limit.Rate, now.Mono)
	}
	return step
}

// lastOfWindow returns the last instant of the window in which the tokens of s were used. ok is
// false unless s is a write-back under a limit with windows.
func (c *call) lastOfWindow(s *engine.Step) (last int64, ok bool) {
	return s.Receipt.Until - rule.Micro, c.op == engine.Charge && c.background && s.Limit.Window && s.Receipt.Until != 0
}

// dropEndedUse reduces the cost of a write-back's step by the tokens that have come back because
// its window has ended.
func (c *call) dropEndedUse(s *engine.Step, now rule.Time) {
	if last, ok := c.lastOfWindow(s); ok && now.Mono > last {
		var level rule.Level
		level.Load(rule.State{}, &s.Limit.Rate, rule.StoreTime(last))
		level.Take(s.Cost, 0)
		level.Load(level.State(), &s.Limit.Rate, now)
		s.Cost, s.Receipt = level.Used(), rule.Receipt{}
	}
}
