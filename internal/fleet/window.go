package fleet

import (
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// A write-back may be on its way as its window ends, and must then not be charged to the next.
// So its step has the end of that window in the Until of its receipt.

// windowAt returns the bounds of the fixed or calendar window of r at a time on the store's clock.
func windowAt(r *rule.Rate, t int64) (start, end int64) {
	if r.Calendar != nil {
		return r.Calendar.Window(t)
	}
	start = t - t%r.Tick
	return start, start + r.Tick
}

// chargeAt returns the step of a write-back under limit, for tokens that are owed at the time now.
func chargeAt(limit *engine.Limit, tokens int64, now rule.Time) engine.Step {
	step := engine.Step{Limit: limit, Cost: tokens}
	if limit.Window {
		_, step.Receipt.Until = windowAt(&limit.Rate, now.Mono)
	}
	return step
}

// lastOfWindow returns the last instant of the window that a step of c writes back, if it is such a step.
func (c *call) lastOfWindow(s *engine.Step) (last int64, ok bool) {
	return s.Receipt.Until - rule.Micro, c.op == engine.Charge && c.background && s.Limit.Window && s.Receipt.Until != 0
}

// dropEndedUse takes off a write-back's step what has come back by now, because its window has ended.
func (c *call) dropEndedUse(s *engine.Step, now rule.Time) {
	if last, ok := c.lastOfWindow(s); ok && now.Mono > last {
		var level rule.Level
		level.Load(rule.State{}, &s.Limit.Rate, rule.StoreTime(last))
		level.Take(s.Cost, 0)
		level.Load(level.State(), &s.Limit.Rate, now)
		s.Cost, s.Receipt = level.Used(), rule.Receipt{}
	}
}
