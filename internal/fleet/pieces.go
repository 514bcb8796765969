package fleet

import (
	"cmp"
	"context"
	"slices"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// inPieces decides a call whose keys the store cannot change atomically. Each piece has the steps
// of one group. If the store has declined even that, each has the steps of one key.
func (s *Server) inPieces(ctx context.Context, c *call) error {
	pieces := c.split(s.link.Group)
	if len(pieces) == 1 {
		pieces = c.split(func(key string) string { return key })
		for _, p := range pieces {
			p.job.Alone = true
			if err := s.readPenalty(ctx, p); err != nil {
				return err
			}
		}
	}
	var err error
	if c.op == engine.Take {
		err = s.inOrder(ctx, pieces)
	} else {
		err = s.runAll(ctx, pieces)
	}
	if err != nil {
		return err
	}
	c.decided = make([]engine.Step, len(c.steps))
	for _, p := range pieces {
		for i, at := range p.at {
			c.decided[at] = p.decided[i]
		}
		if p.job.Alone {
			err = cmp.Or(err, s.writePenalty(ctx, p))
		}
	}
	if c.op.Together() {
		engine.MarkRefusal(c.decided)
	}
	return err
}

// split divides c into pieces, so that the steps of a piece have store keys for which by returns
// the same text. A chain keeps its order, so only neighbouring steps of it share a piece.
func (c *call) split(by func(key string) string) (pieces []*call) {
	var groups [][]int
	index := map[string]int{}
	for i := range c.storeKeys {
		name := by(c.storeKeys[i].name)
		at, seen := index[name]
		if !seen || c.op == engine.Take && at != len(groups)-1 {
			at, groups = len(groups), append(groups, nil)
			index[name] = at
		}
		groups[at] = append(groups[at], i)
	}
	for _, indexes := range groups {
		pieces = append(pieces, c.piece(indexes))
	}
	return pieces
}

// piece returns a call with the steps of c at the given indexes, or with all of them for nil.
func (c *call) piece(indexes []int) *call {
	p := &call{op: c.op, trace: c.trace, convert: c.convert, background: c.background, loan: c.loan, at: indexes}
	if indexes == nil {
		p.steps, p.storeKeys = slices.Clone(c.steps), slices.Clone(c.storeKeys)
	}
	for _, i := range indexes {
		p.steps, p.storeKeys = append(p.steps, c.steps[i]), append(p.storeKeys, c.storeKeys[i])
	}
	return p
}

// inOrder draws from the pieces of a chain in turn. If the chain does not pass, what the
// earlier pieces have charged is given back, and the later ones are only read.
func (s *Server) inOrder(ctx context.Context, pieces []*call) (err error) {
	done, refused := 0, false
	for ; done < len(pieces) && !refused; done++ {
		p := pieces[done]
		if err = s.run(ctx, p); err != nil {
			break
		}
		refused = slices.ContainsFunc(p.decided, func(step engine.Step) bool { return step.Refuses() })
	}
	if err == nil && !refused {
		return nil
	}

	undo := &call{op: engine.Refund, trace: pieces[0].trace}
	for _, p := range pieces[:done] {
		for i := range p.decided {
			switch step := &p.decided[i]; {
			case step.Outcome == engine.Queued:
				step.Outcome = engine.Read
			case step.Outcome == engine.Charged && (!step.Limit.Bucket.CountRefused || step.Wait > 0):
				refund, key := step.Undo(), storeKey{name: p.storeKeys[i].name}
				if skipped := refund; refund.Cost > step.Cost { // it also used up the rest of a window; compare the engine's waiter.leave
					refund.Cost, skipped.Cost, skipped.Receipt = step.Cost, refund.Cost-step.Cost, step.Level.UntilWindowEnds()
					undo.add(skipped, key)
				}
				undo.add(refund, key)
			}
		}
	}
	if undo.steps != nil {
		s.boundRefunds(undo)
		_ = s.run(context.WithoutCancel(ctx), undo) // a refund that is lost errs on the strict side
	}
	if err != nil {
		return err
	}
	for _, p := range pieces[done:] {
		p.op, p.convert = engine.Peek, true
	}
	return s.runAll(ctx, pieces[done:])
}
