package engine

import (
	"container/list"

	"github.com/ratelimit/ratelimit/internal/rule"
)

// A waiter is a step of a held call.
type waiter struct {
	step    Step
	levelAt int64         // the time of step.Level
	turn    int64         // when it passes; while it is queued, when its hold runs out
	wake    chan struct{} // wakes the call; all of its waiters have the same channel

	line   *line         // nil unless it is in a line
	entry  *list.Element // in line.reserved or in a queue
	tokens int64         // what it adds to its queue's tokens

	asking    bool  // some call is asking the store for this waiter's reservation
	abandoned bool  // the waiter's own call has ended during that question
	err       error // why the store gave no answer
}

// nudge wakes the waiter's call, so that it polls again.
func (w *waiter) nudge() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// takeFrom takes the waiter's tokens from level. It returns the wait until they are available, and
// how many the key is charged. The wait is never if the step cannot fit the level's burst.
func (w *waiter) takeFrom(level *rule.Level) (wait, taken int64) {
	s := &w.step
	if s.Cost+s.Keep > level.Limit().Burst {
		return never, level.Take(s.Cost, 0)
	}
	wait = level.Wait(s.Cost + s.Keep)
	return wait, level.Take(s.Cost, wait)
}

// unevenness returns 1 if s is uneven, and otherwise 0. An uneven step may be charged more than its
// cost: if it waits for a later fixed window while the current one still has some tokens, it uses
// those up too. See [rule.Level.Take].
func (s *Step) unevenness() int {
	if s.Limit.Window && (s.Cost+s.Keep > 1 || s.Limit.Burst < s.Limit.N) {
		return 1
	}
	return 0
}

func front(waiters *list.List) *waiter {
	if e := waiters.Front(); e != nil {
		return e.Value.(*waiter)
	}
	return nil
}

// each yields waiters in order. The loop body may remove the one that it is given.
func each(waiters *list.List) func(yield func(*waiter) bool) {
	return func(yield func(*waiter) bool) {
		for e := waiters.Front(); e != nil; {
			w := e.Value.(*waiter)
			if e = e.Next(); !yield(w) {
				return
			}
		}
	}
}

// stepAt returns the step of a waiter that has left its line, with its level advanced to now.
func (w *waiter) stepAt(now int64) Step {
	s := w.step
	s.Level.Advance(max(now-w.levelAt, 0))
	if s.Taken = min(s.Taken, s.Cost); !s.Level.InWindowOf(now - w.turn) {
		s.Taken = 0
	}
	return s
}

// serve lets w pass if it has a reservation and its turn has come.
func (w *waiter) serve(now int64) {
	ln := w.line
	if ln == nil || w.step.Outcome != Charged {
		return
	}
	// w keeps its promised turn even if a waiter ahead of it, which must leave tokens, waits
	// longer.
	if ln.serve(now); w.line != nil && w.turn <= now {
		ln.pass(w)
	}
}
