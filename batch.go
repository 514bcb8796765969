package ratelimit

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/store"
)

// TakeBatch decides each draw on its own, those that cannot be shed first, and
// returns the decisions in the order of the draws. The whole batch is decided on
// arrival, and then waits once for those that are held.
//
// A refused draw's RetryAfter allows for the refused draws that were decided
// before it. Errors are those of [Limiter.Take].
func (l *Limiter) TakeBatch(ctx context.Context, draws ...Draw) ([]Decision, error) {
	if len(draws) > maxDraws {
		return nil, errTooManyDraws
	}
	decisions := make([]Decision, len(draws))
	steps := make([]step, len(draws))
	order := make([]int, 0, len(draws)) // the draw of each step
	for _, sheds := range []bool{false, true} {
		for i := range draws {
			if draws[i].sheds() != sheds {
				continue
			}
			limited, err := l.prepare(ctx, &steps[len(order)], draws[i])
			if err != nil {
				return nil, err
			}
			if limited {
				order = append(order, i)
			} else {
				decisions[i].summarize(nil)
			}
		}
	}
	steps, err := l.run(ctx, store.Each, steps[:len(order)])
	if err != nil {
		return nil, err
	}
	held := longestHold(steps)
	if held > 0 {
		if err := l.hold(ctx, steps, held); err != nil {
			return nil, err
		}
	}
	l.observe(steps, held)

	refused := false
	for i := range steps {
		d := &decisions[order[i]]
		d.summarize(steps[i : i+1])
		d.Held = held
		refused = refused || !d.Allowed
	}
	if refused {
		queueRefused(steps, func(i int) *Decision { return &decisions[order[i]] })
	}
	return decisions, nil
}

// queueRefused sets the waits of a batch's refusals as if each were retried in
// turn, against what the whole batch has left of its key.
func queueRefused(steps []step, decision func(step int) *Decision) {
	last := map[uint64]*step{}
	for i := range steps {
		last[steps[i].hash] = &steps[i]
	}
	for i := range steps {
		if d := decision(i); !d.Allowed && d.Reason != NeverFits {
			s, level := steps[i], &last[steps[i].hash].level
			s.level = *level
			wait := s.untilRoom()
			level.Take(s.Cost, wait)
			d.RetryAfter = max(d.RetryAfter, time.Duration(wait), 1) // room may have come during the hold
		}
	}
}
