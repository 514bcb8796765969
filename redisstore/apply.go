package redisstore

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/store"
)

// Apply carries out one of the limiter's calls.
func (s *Store) Apply(ctx context.Context, c *store.Call) error {
	if s.ledger.answer(c) {
		return nil
	}
	steps := make([]step, len(c.Steps))
	for i := range steps {
		cs := &c.Steps[i]
		steps[i] = step{Step: cs, name: s.name(':', cs.Bucket, cs.Key)}
		if err := s.counts.check(steps[i].name); err != nil {
			return err
		}
	}

	start := time.Now()
	if s.ledger.prepare(c.Op, steps) {
		ctx = context.WithoutCancel(ctx) // or the loan in the reply would be lost
	}
	var err error
	switch {
	case s.counts.cluster == nil:
		err = s.counts.call(ctx, c.Op, steps)
	case c.Op.Together():
		err = s.inOrder(ctx, c.Op, steps)
	default:
		err = s.atOnce(ctx, c.Op, steps)
	}
	s.ledger.record(c.Op, steps, err == nil)
	c.Elapsed = max(time.Since(start), 1)
	return err
}

// call makes one round trip for steps that one script may touch.
func (k *link) call(ctx context.Context, op store.Op, steps []step) error {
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
func (s *Store) inOrder(ctx context.Context, op store.Op, steps []step) error {
	for done := 0; done < len(steps); {
		group := sameTag(steps[done:])
		err := s.counts.call(ctx, op, group)
		if err == nil && !slices.ContainsFunc(group, func(s step) bool { return s.refuses() }) {
			done += len(group)
			continue
		}
		var refunds []step
		for _, earlier := range steps[:done] {
			if op == store.Take && earlier.room && !earlier.CountRefused {
				terms := store.Terms{Cost: earlier.Cost, TakenAt: earlier.Now.Unix()}
				refunds = append(refunds, step{Step: &store.Step{Rate: earlier.Rate, Terms: terms}, name: earlier.name})
			}
		}
		_ = s.atOnce(context.WithoutCancel(ctx), store.Refund, refunds) // a refund that is lost errs on the strict side
		return err
	}
	return nil
}

// atOnce sends steps that do not depend on each other to all of their slots at
// the same time. It reorders them, but not those of one key.
func (s *Store) atOnce(ctx context.Context, op store.Op, steps []step) error {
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
