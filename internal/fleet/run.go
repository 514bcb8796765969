package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/link"
)

// run sends c to the store and waits for the result, which it leaves in c.decided. The fallback
// decides the steps whose node is down. After an error, the link may still be using c.steps.
func (s *Server) run(ctx context.Context, c *call) error {
	if s.prepareJob(c); !s.link.Together(c.job.Keys) {
		return s.inPieces(ctx, c)
	}
	s.link.Start(&c.job)
	return s.finish(ctx, c)
}

// prepareJob fills in c.job. The job's keys are the name of each step's count, in order, followed
// by any former names and the names of penalties.
func (s *Server) prepareJob(c *call) {
	c.names, c.sentAt = slices.Grow(c.names[:0], len(c.storeKeys)), 0
	for i := range c.storeKeys {
		if c.names = append(c.names, c.storeKeys[i].name); c.steps[i].Limit.Calendar != nil && c.sentAt == 0 {
			c.sentAt = s.storeTime().Mono
		}
	}
	add := func(name string) (at int) {
		if name != "" && !c.job.Alone {
			at, c.names = len(c.names), append(c.names, name)
		}
		return at
	}
	for i := range c.storeKeys {
		k := &c.storeKeys[i]
		k.formerAt, k.penaltyAt = add(k.formerly), add(k.penalty)
	}
	c.job.Keys, c.job.Task, c.job.Scripted = c.names, c, c.suitsScript()
}

// finish waits for the job of c. If the store decided it, finish keeps copies of the levels. If
// not, it falls back or returns an error.
func (s *Server) finish(ctx context.Context, c *call) error {
	err := s.link.Wait(ctx, &c.job)
	if err != nil && errors.Is(err, ctx.Err()) {
		return err
	}
	if errors.Is(err, link.ErrNotTogether) && !c.job.Alone {
		return s.inPieces(ctx, c)
	}
	c.trace.waited = c.trace.waited || c.job.Waited
	if err == nil {
		if s.keepCopies(c); !c.background {
			s.rivals.note(c, s.elapsed)
			s.noteLeases(c, c.decided, true, true)
		}
		return nil
	}

	// An attempt that was given up on may still be reading the steps.
	c.trace.cause = err
	rest := c.piece(nil)
	switch {
	case c.background:
		s.recordWriteBacks(rest, c.job.Doubt)
		return unavailable(err)
	case errors.Is(err, link.ErrBusy) || s.failsClosed(rest): // a busy store gets no fallback, or a flood would win extra tokens
		s.noteLeases(rest, rest.steps, c.job.Doubt != nil, false)
		return unavailable(err)
	}
	s.fallBack(rest, c.job.Doubt)
	c.trace.fellBack, c.decided = true, rest.steps
	s.noteLeases(rest, rest.steps, c.job.Doubt != nil, false)
	return nil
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

// start sends calls to the store together, without waiting. The keys of each call must be
// [link.Link.Together].
func (s *Server) start(calls []*call) {
	if len(calls) == 0 {
		return
	}
	jobs := make([]*link.Job, len(calls))
	for i, c := range calls {
		s.prepareJob(c)
		jobs[i] = &c.job
	}
	s.link.Start(jobs...)
}

// runAll runs pieces that do not depend on each other, all at once.
func (s *Server) runAll(ctx context.Context, pieces []*call) (err error) {
	s.start(pieces)
	for _, p := range pieces {
		err = cmp.Or(err, s.finish(ctx, p))
	}
	return err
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
