package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// errOvertaken ends the hold of a chain because other servers took its tokens while it was queued.
var errOvertaken = errors.New("overtaken")

// hold blocks a call until every step has had its turn, and then brings the levels of all its steps
// up to date. If ctx ends first, the call gives back what it took.
func (e *Engine) hold(ctx context.Context, op Op, steps []Step) (held int64, err error) {
	arrived := steps[0].Level.Now.Timer()
	if e.Store != nil {
		arrived = e.now() // the levels are on the store's clock
	}
	waiters, wake := make([]waiter, len(steps)), make(chan struct{}, 1)
	e.lines.mu.Lock()
	for i := range steps {
		w := &waiters[i]
		w.step, w.levelAt, w.turn, w.wake = steps[i], arrived, arrived, wake
		if w.step.Waited = w.step.waits(); w.step.Waited {
			if e.lines.join(w); w.line != nil {
				w.line.asked = w.step.Limit
			}
		}
		if w.line == nil && !w.step.InFlight() { // this step will not wait, so show its key as the queue will leave it
			w.step.Level, w.step.Ahead = w.step.behindQueue(), 0
		}
	}
	e.lines.mu.Unlock()

	end, err := e.await(ctx, op, waiters, arrived)
	if err != nil {
		e.abandon(context.WithoutCancel(ctx), waiters, steps, end)
		if errors.Is(err, errOvertaken) {
			err = nil // a refusal is a decision
		}
		return end - arrived, err
	}
	end = arrived
	for i := range waiters {
		end = max(end, waiters[i].turn)
	}
	for i := range waiters {
		steps[i] = waiters[i].stepAt(end)
	}
	return end - arrived, nil
}

func (e *Engine) now() int64 { return e.Clock.Now().Timer() }

// await blocks until all the waiters of a call have left their lines, or the call cannot go on, and
// returns the time then. No other goroutine serves the lines: each held call wakes up to apply
// changes of limit, let waiters pass, and ask the store for its queue.
func (e *Engine) await(ctx context.Context, op Op, waiters []waiter, now int64) (int64, error) {
	var timer <-chan time.Time
	for timerAt := int64(never); ; now = max(now, e.now()) {
		e.lines.mu.Lock()
		due := followLimits(waiters, now)
		next, done, err := poll(op, waiters, now)
		var q *question
		if !done && next <= now && due == nil && ctx.Err() == nil {
			q = nextQuestion(waiters, now)
		}
		e.lines.mu.Unlock()
		switch {
		case due != nil:
			e.settle(context.WithoutCancel(ctx), due)
			continue
		case done:
			return now, err
		case ctx.Err() != nil:
			return now, ctx.Err()
		case q != nil:
			e.ask(context.WithoutCancel(ctx), q)
			continue
		case next == never:
			timer = nil
		case next != timerAt:
			timer = e.After(time.Duration(next - now))
		}
		timerAt = next
		select {
		case <-timer:
			now = next
		case <-waiters[0].wake:
		case <-ctx.Done():
		}
	}
}

// poll lets the waiters pass whose turn has come. It reports whether their call is done, and if
// not, when to poll again.
func poll(op Op, waiters []waiter, now int64) (next int64, done bool, err error) {
	next, done = never, true
	last := now // the latest turn that was promised
	for i := range waiters {
		w := &waiters[i]
		w.serve(now)
		switch ln := w.line; {
		case w.err != nil:
			return now, true, w.err
		case op == Take && w.step.Refuses():
			return now, true, errOvertaken
		case ln == nil:
			continue
		case w.step.Outcome == Queued:
			next = min(next, w.askAt())
		case ln.moved && w == front(&ln.reserved):
			next = min(next, ln.turnOf(w))
		default:
			last = max(last, w.turn)
		}
		done = false
	}
	if last > now {
		next = min(next, last)
	}
	return next, done, nil
}

// abandon ends a held call that will not pass. It takes the waiters out of their lines, gives back
// what the call took, and leaves the final results in steps.
func (e *Engine) abandon(ctx context.Context, waiters []waiter, steps []Step, now int64) {
	var taken []Step // the steps that already had their tokens
	e.lines.mu.Lock()
	due := followLimits(waiters, now)
	for i := range slices.Backward(waiters) { // last first, so that none of them moves up
		w, s := &waiters[i], &steps[i]
		w.serve(now)
		switch *s = w.stepAt(now); {
		case w.asking:
			w.abandoned, s.Outcome = true, Read
		case w.line != nil:
			due = w.leave(now, due)
			s.Undo()
		case s.Outcome == Charged && !s.Limit.Bucket.CountRefused:
			taken = append(taken, *s)
			s.Undo()
		}
	}
	e.lines.mu.Unlock()
	e.settle(ctx, due)

	var refunds []Step
	for i := range taken {
		s, refund := &taken[i], taken[i].Request()
		refund.Origin, refund.Limit = s.Origin, cmp.Or(s.Limit.Owner.InForce(s.Key, s.Joined), s.Limit)
		if e.BoundRefund(ctx, &refund, new(s.Figures()), s.Limit) == nil {
			refunds = append(refunds, refund)
		}
	}
	_ = e.GiveBack(ctx, Refund, refunds) // a failure is reported to the observer as an outage
}
