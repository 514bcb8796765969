package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"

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
