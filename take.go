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

// Take decides one call. The call is admitted if each draw finds enough tokens in its bucket, and
// the tokens are then taken. Otherwise the first bucket that has too few refuses it, and it costs
// nothing in any bucket; see [CountRefused] for the exception. Draws for the same bucket and key add up.
//
// A refusal is not an error. An error means that no decision was made: ctx is
// done, a draw is not valid, there are more than 1,000 draws, or a shared store
// is unavailable; see [ErrUnavailable].
func (l *Limiter) Take(ctx context.Context, draws ...Draw) (d Decision, err error) {
	_, err = l.decide(ctx, engine.Take, draws, &d, joinsAttempt|canRelease)
	return d, err
}

// Wait blocks until the draws have their tokens, and then returns nil. Callers are served in order of
// arrival, as with [Draw.HoldUpTo]. If the tokens will not come before the deadline of ctx, Wait
// returns at once, with an error that wraps [context.DeadlineExceeded].
//
// It also returns the errors of [Limiter.Take], an error if waiting cannot help, and an error for
// a limit of [AtOnce], because it gives no decision to release the places by.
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
	if deadline, ok := ctx.Deadline(); ok && d.RetryAfter > 0 && (d.Reason != LockedOut || d.RetryAfter >= time.Until(deadline)) {
		return fmt.Errorf("ratelimit: bucket %q has no room for %v: %w", d.Bucket, d.RetryAfter, context.DeadlineExceeded)
	}
	return fmt.Errorf("ratelimit: bucket %q refused the call: %v", d.Bucket, d.Reason)
}

// Peek returns the decision that [Limiter.Take] would make now, but takes no tokens and does
// not wait. So Remaining and [Decision.Quotas] show the keys as they are before the draws.
//
// Because Peek changes nothing, it does not move a key to a changed limit: the key refills at
// its old rate until its next call. Peek begins no [Lockout] either, so its RetryAfter leaves out
// a lockout that Take would begin.
func (l *Limiter) Peek(ctx context.Context, draws ...Draw) (d Decision, err error) {
	_, err = l.decide(ctx, engine.Peek, draws, &d, canRelease)
	return d, err
}

// TakeBatch decides each draw on its own, so some may be admitted and others refused. It returns a
// decision for each, in the order of the draws. Draws without [Draw.ShedBelow] get their tokens
// first. The whole batch is decided on arrival, and then waits once for the draws that are held.
//
// The RetryAfter of a refused draw is long enough for the draws that were refused before it
// to pass too. The errors are those of [Limiter.Take].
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
			switch limited, err := l.toSteps(ctx, engine.Each, draws[i:i+1], steps[len(order):], canRelease); {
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
		l.notifyWarnings(ctx, steps)
		return nil, err
	}
	engine.Stagger(steps)
	for i, d := range order {
		d.summarize(steps[i:i+1], held)
		if !d.Allowed && d.Reason != NeverFits {
			d.RetryAfter = max(d.RetryAfter, time.Duration(steps[i].StatedWait(steps[i].Wait)))
		}
	}
	if l.isObserved() {
		l.notifySteps(ctx, steps, held)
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

// callFlags describe the code that makes a call.
type callFlags uint8

const (
	joinsAttempt callFlags = 1 << iota // the call is the user's own, so it is part of any login attempt in its context
	canRelease                         // the caller has a way to free places, so it may take them
	willRelease                        // the caller is sure to free its places, so they need not lapse
)

// decide is the one path of every call to Take or Peek. It turns the draws into steps, has the engine
// run those, and sums the result up in d, which must be zero. A caller with one draw may pass
// nil for d if it needs only to know whether the call was admitted.
func (l *Limiter) decide(ctx context.Context, op engine.Op, draws []Draw, d *Decision, flags callFlags) (allowed bool, _ error) {
	// The cases differ only in where the steps are kept: a short chain has them on the stack, and clears
	// no more of it than it needs, as that would slow the call down.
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
	steps, err := l.toSteps(ctx, op, draws, steps, flags)
	if err != nil {
		return false, err
	}
	held, err := l.engine.Run(ctx, op, steps)
	if err != nil {
		l.notifyWarnings(ctx, steps)
		return false, err
	}
	if l.isObserved() && op == engine.Take {
		l.notifySteps(ctx, steps, held)
	}
	if d == nil {
		return len(steps) == 0 || !steps[0].Refuses(), nil
	}
	d.summarize(steps, held)
	if spare != nil {
		returnSteps(spare)
	}
	if flags&joinsAttempt != 0 && l.countsAttempts.Load() {
		l.joinAttempt(ctx, d, draws)
	}
	return d.Allowed, nil
}

// toSteps writes a step for each draw into steps, which must be zero and long enough, and returns
// those that it wrote. A step is a draw with its limit in force looked up and its key hashed.
// Draws that nothing limits get no step, and draws for the same bucket and key share one.
func (l *Limiter) toSteps(ctx context.Context, op engine.Op, draws []Draw, steps []engine.Step, flags callFlags) ([]engine.Step, error) {
	if book := l.stored.Load(); book != nil && !book.IsFresh() {
		if err := l.refreshOverrides(ctx, draws); err != nil {
			return nil, err
		}
	}
	n := 0
	var seen, repeated uint64 // the bits of the buckets so far, and of those that came twice
	for i := range draws {
		d, s := &draws[i], &steps[n]
		o := d.opts
		if o == nil {
			continue
		}
		if o.limiter != l || d.cost < 0 {
			return nil, l.errorOf(*d)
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
				limit = o.bucket.sampleLimit()
			}
			if limit.spec.is(unlimited) {
				continue
			}
		}
		seen, repeated = seen|o.bucket.bit, repeated|seen&o.bucket.bit
		s.Limit, s.Key, s.Joined, s.Cost = &limit.Limit, d.key, o.joined, min(int64(d.cost), rule.MaxTokens)
		n++
		if o.holdsOrSheds {
			o.setHoldAndShed(ctx, s, limit)
		}
	}
	steps = steps[:n]
	l.engine.Hash(steps)
	if repeated != 0 {
		var ambiguous *engine.Bucket
		if steps, ambiguous = engine.Merge(steps); ambiguous != nil {
			return nil, fmt.Errorf("ratelimit: bucket %q: two draws for one key have different limits", ambiguous.Name)
		}
	}
	if l.countsPlaces.Load() {
		return steps, claimPlaces(steps, flags)
	}
	return steps, nil
}

// setHoldAndShed copies the settings of HoldUpTo and ShedBelow to s. The hold ends by the deadline of ctx.
func (o *drawOptions) setHoldAndShed(ctx context.Context, s *engine.Step, limit *bucketLimit) {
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

// errorOf returns the error of a draw that is not valid. It leaves out the key.
func (l *Limiter) errorOf(d Draw) error {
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
