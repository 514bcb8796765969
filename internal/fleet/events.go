package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/link"
)

// Events is told what happens with a store. The root package passes it on to observers and the log.
type Events interface {
	Called(ctx context.Context, took time.Duration, err error)
	FellBack(ctx context.Context, err error)
	FailedClosed(ctx context.Context, err error)
	Down(err error)
	StillDown(err error) // the cause has changed
	Up()
	Forgot(bucket *engine.Bucket, keys int) // their write-backs were dropped for lack of room
}

// reportCall tells the events what happened to c, and returns the error for its caller.
func (s *Server) reportCall(ctx context.Context, c *call, took time.Duration, err error) error {
	for s.down.Load() != (s.link.Outage() != nil) && s.reporting.TryLock() { // TryLock, because an observer that is being told may have made this call
		s.reportOutage()
		s.reporting.Unlock()
	}
	if err != nil && errors.Is(err, ctx.Err()) && !errors.Is(err, ErrUnavailable) {
		return err
	}
	if c.trace.waited {
		s.events.Called(ctx, max(took, 1), c.trace.cause)
	}
	switch {
	case err != nil:
		s.events.FailedClosed(ctx, c.trace.cause)
	case c.trace.fellBack:
		s.events.FellBack(ctx, c.trace.cause)
		if c.op == engine.Reset { // an operator must learn that a reset did not reach the store
			return unavailable(c.trace.cause)
		}
	}
	return err
}

// linkChanged is called when a node of the store goes down or comes back. It reports only changes
// to an outage that is already known, and leaves a new outage for the next call to report. That
// keeps quiet about an outage that affects no call, as when a program has closed its client.
func (s *Server) linkChanged() {
	if s.down.Load() { // if not, holding the lock could make a call skip its report
		if s.reporting.Lock(); s.reported != nil {
			s.reportOutage()
		}
		s.reporting.Unlock()
	}
	if s.link.Outage() == nil {
		s.memory.AskAgain()
	}
	go s.renewLeases()
	s.sendWriteBacks()
}

// reportOutage tells the events if an outage has begun, ended or changed its cause since the last
// report. The caller holds s.reporting.
func (s *Server) reportOutage() {
	before, err := s.reported, s.link.Outage()
	s.reported = err
	s.down.Store(err != nil)
	switch {
	case before == nil && err != nil:
		s.events.Down(err)
	case before != nil && err == nil:
		s.events.Up()
	case err != nil && !link.IsSilence(err) && rootCause(err) != rootCause(before):
		s.events.StillDown(err)
	}
}

// rootCause returns the text of the innermost error, which names no port or other passing detail.
func rootCause(err error) string {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err.Error()
}
