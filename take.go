package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// Take decides one call, which draws from each bucket in order. It stops at the
// first that refuses, and a refused call costs nothing; see [CountRefused] for
// the exception. Draws for the same bucket and key add up.
//
// A refusal is not an error. An error means that no decision was made: ctx is
// done, a draw is not valid, there are more than 1,000 draws, or a shared store
// is unavailable; see [ErrUnavailable].
func (l *Limiter) Take(ctx context.Context, draws ...Draw) (d Decision, err error) {
	_, err = l.decide(ctx, engine.Take, draws, &d, joinsAttempt|releases)
	return d, err
}

// Wait holds a call until its draws have room, as [Draw.HoldUpTo] does, and returns nil
// only if it was admitted. If room will not come before the deadline of ctx, Wait returns at
// once, with an error that is [context.DeadlineExceeded]. Its other errors are those
// of [Limiter.Take], one for a call that waiting cannot help, and one for a limit of [AtOnce],
// whose places nothing could free.
func (l *Limiter) Wait(ctx context.Context, draws ...Draw) error {
	held := make([]Draw, 0, inlineDraws)
	for _, draw := range draws {
		held = append(held, draw.HoldUpTo(Forever))
	}
	var d Decision
	_, err := l.decide(ctx, engine.Take, held, &d, joinsAttempt)
	if err != nil || d.Allowed {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok && d.RetryAfter > 0 && d.RetryAfter >= time.Until(deadline) {
		return fmt.Errorf("ratelimit: bucket %q has no room for %v: %w", d.Bucket, d.RetryAfter, context.DeadlineExceeded)
	}
	return fmt.Errorf("ratelimit: bucket %q refused the call: %v", d.Bucket, d.Reason)
}

// Peek returns the decision that [Limiter.Take] would make now, but changes nothing
// and does not wait. So its figures are those from before the draws.
//
// A changed limit applies to a key from its next call, and a peek is not a call. Until
// then the key refills at its old rate, whatever waits Peek reports. Nor is a peek a breach,
// so its wait leaves out a [Lockout] that Take would begin.
func (l *Limiter) Peek(ctx context.Context, draws ...Draw) (d Decision, err error) {
	_, err = l.decide(ctx, engine.Peek, draws, &d, releases)
	return d, err
}

// TakeBatch decides each draw on its own, those that cannot be shed first, and
// returns the decisions in the order of the draws. The whole batch is decided on
// arrival, and then waits once for the draws that are held.
//
// The RetryAfter of a refused draw allows for the refused draws that were decided
// before it. The errors are those of [Limiter.Take].
func (l *Limiter) TakeBatch(ctx context.Context, draws ...Draw) ([]Decision, error) {
	if len(draws) > maxDraws {
		return nil, errTooManyDraws
	}
	decisions, spare := make([]Decision, len(draws)), borrowSteps(len(draws))
	steps := *spare
	order := make([]*Decision, 0, len(draws)) // the decision of each step
	for _, sheds := range [...]bool{false, true} {
		for i := range draws {
			if draws[i].sheds() != sheds {
				continue
			}
			d := &decisions[i]
			switch limited, err := l.prepare(ctx, engine.Each, draws[i:i+1], steps[len(order):], releases); {
			case err != nil:
				return nil, err
			case len(limited) == 0:
				d.summarize(nil, 0)
			default:
				order = append(order, d)
			}
		}
	}
	steps = steps[:len(order)]
	held, err := l.engine.Run(ctx, engine.Each, steps)
	if err != nil {
		l.observeEnded(ctx, steps)
		return nil, err
	}
	engine.Stagger(steps)
	for i, d := range order {
		if d.summarize(steps[i:i+1], held); !d.Allowed && d.Reason != NeverFits {
			d.RetryAfter = max(d.RetryAfter, time.Duration(steps[i].Wait))
		}
	}
	if l.isObserved() {
		l.observe(ctx, steps, held)
	}
	returnSteps(spare)
	for i := range decisions {
		l.joinAttempt(ctx, &decisions[i], draws[i:i+1])
	}
	return decisions, nil
}

// maxDraws is the most draws in one call. Redis decides that many well within its timeout.
const maxDraws = 1000

var errTooManyDraws = fmt.Errorf("ratelimit: a call takes at most %d draws", maxDraws)

// A source says what the maker of a call does with it.
type source uint8

const (
	joinsAttempt source = 1 << iota // it is the user's code; see [Limiter.CountAttempts]
	releases                        // it can free places, or takes none
	lasts                           // it is sure to free them, so they need not lapse
)

// decide applies Take or Peek to a chain of draws, and fills in d, which is zero. A caller
// with one draw may pass nil if it needs no figures.
func (l *Limiter) decide(ctx context.Context, op engine.Op, draws []Draw, d *Decision, by source) (allowed bool, _ error) {
	// The cases differ only in where the steps are kept. Clearing more room than a call needs would show in its time.
	var steps []engine.Step
	var spare *[]engine.Step
	switch n := len(draws); {
	case n == 1:
		steps = make([]engine.Step, 1)
	case n <= inlineDraws:
		steps = make([]engine.Step, inlineDraws)
	case n > maxDraws:
		return false, errTooManyDraws
	default:
		spare = borrowSteps(n)
		steps = *spare
	}
	steps, err := l.prepare(ctx, op, draws, steps, by)
	if err != nil {
		return false, err
	}
	held, err := l.engine.Run(ctx, op, steps)
	if err != nil {
		l.observeEnded(ctx, steps)
		return false, err
	}
	if l.isObserved() && op == engine.Take {
		l.observe(ctx, steps, held)
	}
	if d == nil {
		return len(steps) == 0 || !steps[0].Refuses(), nil
	}
	if d.summarize(steps, held); spare != nil {
		returnSteps(spare)
	}
	if by&joinsAttempt != 0 && l.countsAttempts.Load() {
		l.joinAttempt(ctx, d, draws)
	}
	return d.Allowed, nil
}

// prepare turns a chain of draws into steps, for which it is given a zero step each. It
// leaves out the draws that nothing limits, and merges those that name the same key.
func (l *Limiter) prepare(ctx context.Context, op engine.Op, draws []Draw, steps []engine.Step, by source) ([]engine.Step, error) {
	if book := l.stored.Load(); book != nil && !book.IsFresh() {
		if err := l.refreshOverrides(ctx, draws); err != nil {
			return nil, err
		}
	}
	n := 0
	var seen, repeated uint64 // the bits of buckets
	for i := range draws {
		d, s := &draws[i], &steps[n]
		o := d.opts
		if o == nil {
			continue
		}
		if o.limiter != l || d.cost < 0 {
			return nil, l.faultIn(*d)
		}
		all := o.bucket.limits.Load()
		limit := all.base
		if o.plan != nil {
			limit = &o.plan.limit
		}
		if all.overridden {
			limit = all.inForce(d.key, o.joined, limit)
		}
		if limit.Burst == 0 { // it is unlimited, or refuses everything
			if op == engine.Reset || op == engine.Refund && limit.spec.is(unlimited) { // the key may have had another limit
				limit = o.bucket.anyLimit()
			}
			if limit.spec.is(unlimited) {
				continue
			}
		}
		seen, repeated = seen|o.bucket.bit, repeated|seen&o.bucket.bit
		s.Limit, s.Key, s.Joined, s.Cost = &limit.Limit, d.key, o.joined, min(int64(d.cost), rule.MaxTokens)
		if n++; o.special {
			o.setTerms(ctx, s, limit)
		}
	}
	steps = steps[:n]
	if l.engine.Hash(steps); repeated != 0 {
		var ambiguous *engine.Bucket
		if steps, ambiguous = engine.Merge(steps); ambiguous != nil {
			return nil, fmt.Errorf("ratelimit: bucket %q: two draws for one key have different limits", ambiguous.Name)
		}
	}
	if l.countsPlaces.Load() {
		return steps, claimPlaces(steps, by)
	}
	return steps, nil
}

// setTerms gives s the share and the hold of o.
func (o *drawOptions) setTerms(ctx context.Context, s *engine.Step, limit *bucketLimit) {
	s.Keep, s.Sheds = int64(math.Round(o.shed*float64(limit.Burst))), o.shed > 0
	if hold := min(o.hold, limit.maxHold); hold > 0 {
		if o.plan != nil && limit != &o.plan.limit {
			s.Limit = &limit.over(&o.plan.limit).Limit
		}
		if deadline, ok := ctx.Deadline(); ok {
			hold = min(hold, max(time.Until(deadline), 0))
		}
		s.Hold = int64(hold)
	}
}

// faultIn returns the error of a draw that is not valid. It leaves out the key.
func (l *Limiter) faultIn(d Draw) error {
	b, fault := d.opts.bucket, "the share to shed below is not from 0 to 1"
	switch {
	case b.limiter == nil:
		return errors.New("ratelimit: a draw is from a nil bucket")
	case b.limiter != l:
		fault = "it belongs to another limiter"
	case d.cost < 0:
		fault = "the cost is negative"
	case d.opts.fault != nil:
		fault = "a draw's own " + strings.TrimPrefix((*d.opts.fault).Error(), "the ")
	}
	return fmt.Errorf("ratelimit: bucket %q: %s", b.Name(), fault)
}

var spareSteps = sync.Pool{New: func() any { return new([]engine.Step) }}

// borrowSteps returns n zero steps, for returnSteps to take back.
func borrowSteps(n int) *[]engine.Step {
	steps := spareSteps.Get().(*[]engine.Step)
	*steps = slices.Grow((*steps)[:0], n)[:n]
	return steps
}

func returnSteps(steps *[]engine.Step) {
	clear(*steps)
	spareSteps.Put(steps)
}
