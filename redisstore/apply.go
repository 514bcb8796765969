package redisstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/key"
)

var errDisagree = errors.New("redisstore: the script and the limiter came to different decisions")

// Apply carries out one of the limiter's calls.
func (s *Store) Apply(ctx context.Context, op engine.Op, call []engine.Step) (time.Duration, error) {
	if s.ledger.answer(op, call) {
		return 0, nil
	}
	steps := make([]step, len(call))
	for i := range steps {
		c := &call[i]
		steps[i] = step{Step: c, name: s.name(':', c.Limit.Bucket.Name, key.Of(c.Key, c.Joined))}
		if err := s.counts.check(steps[i].name); err != nil {
			return 0, err
		}
	}

	start := time.Now()
	if s.ledger.prepare(op, steps) {
		ctx = context.WithoutCancel(ctx) // or the loan in the reply would be lost
	}
	var err error
	switch {
	case s.counts.cluster == nil:
		err = s.counts.call(ctx, op, steps)
	case op == engine.Take:
		err = s.inOrder(ctx, steps)
	default:
		err = s.atOnce(ctx, op, steps)
	}
	if s.ledger.record(op, steps); err == nil {
		err = replay(op, call, steps)
	}
	return max(time.Since(start), 1), err
}

// replay decides call on the levels that the script found, and checks that the script did the same.
func replay(op engine.Op, call []engine.Step, steps []step) error {
	for i := range steps {
		steps[i].load(steps[i].Step)
	}
	before := slices.Clone(call)
	engine.Decide(op, call)
	for i := range steps {
		s := &steps[i]
		if s.room != (s.Reason == 0) || s.charged != (s.Outcome == engine.Charged && s.Limit.Burst > 0) {
			copy(call, before)
			return errDisagree
		}
	}
	return nil
}

// call makes one round trip for steps that one script may touch.
func (k *link) call(ctx context.Context, op engine.Op, steps []step) error {
	reply, err := k.send(encode(op, steps)).wait(ctx)
	if err != nil {
		return err
	}
	return decode(op, reply, steps)
}

// sameTag returns the steps at the front that a Cluster keeps on one slot.
func sameTag(steps []step) []step {
	tag, n := tagOf(steps[0].name), 1
	for n < len(steps) && strings.HasPrefix(steps[n].name, tag) {
		n++
	}
	return steps[:n]
}

// inOrder decides a chain on a Cluster, slot by slot. If it does not pass, what
// the earlier slots have charged is given back.
func (s *Store) inOrder(ctx context.Context, steps []step) (err error) {
	done := 0
	for refused := false; done < len(steps) && !refused && err == nil; {
		group := sameTag(steps[done:])
		err = s.counts.call(ctx, engine.Take, group)
		done, refused = done+len(group), slices.ContainsFunc(group, step.refuses)
	}
	if err == nil && !slices.ContainsFunc(steps[:done], step.refuses) {
		return nil
	}
	var refunds []step
	for i := range steps[:done] {
		if earlier := &steps[i]; earlier.charged {
			if alone := earlier.alone(); !alone.Limit.Bucket.CountRefused || alone.Wait > 0 {
				refunds, earlier.charged = append(refunds, step{Step: new(alone.Undo()), name: earlier.name}), false
			}
		}
	}
	_ = s.atOnce(context.WithoutCancel(ctx), engine.Refund, refunds) // a refund that is lost errs on the strict side
	if err != nil {
		return err
	}
	for i := range steps[done:] {
		steps[done+i].stopped = true
	}
	return s.atOnce(ctx, engine.Take, steps[done:]) // to read them
}

// atOnce sends steps that do not depend on each other to all of their slots at
// the same time. It reorders them, but not those of one key.
func (s *Store) atOnce(ctx context.Context, op engine.Op, steps []step) error {
	slices.SortStableFunc(steps, func(a, b step) int { return strings.Compare(tagOf(a.name), tagOf(b.name)) })
	var tickets []ticket
	for rest := steps; len(rest) > 0; {
		group := sameTag(rest)
		tickets, rest = append(tickets, s.counts.send(encode(op, group))), rest[len(group):]
	}
	var first error
	for _, t := range tickets {
		group := sameTag(steps)
		reply, err := t.wait(ctx)
		if err == nil {
			err = decode(op, reply, group)
		}
		first, steps = cmp.Or(first, err), steps[len(group):]
	}
	return first
}
