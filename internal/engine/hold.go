package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// errOvertaken ends the hold of a chain whose tokens other servers took while it was queued.
var errOvertaken = errors.New("overtaken")

// hold makes a call wait for the steps that have no room yet, and then brings all of
// its levels up to date. If ctx ends first, the call gives back what it took.
func (e *Engine) hold(ctx context.Context, op Op, steps []Step) (held int64, err error) {
	arrived := steps[0].Level.Now.Timer()
	if e.Shared != nil {
		arrived = e.now() // the levels are on the store's clock
	}
	places, wake := make([]place, len(steps)), make(chan struct{}, 1)
	e.lines.mu.Lock()
	for i := range steps {
		p := &places[i]
		p.step, p.levelAt, p.turn, p.wake = steps[i], arrived, arrived, wake
		if p.step.Waited = p.step.waits(); p.step.Waited {
			if e.lines.join(p); p.line != nil {
				p.line.asked = p.step.Limit
			}
		}
		if p.line == nil && !p.step.InFlight() { // the calls ahead of it go on while it is held
			p.step.Level, p.step.Ahead = p.step.BehindQueue(), 0
		}
	}
	e.lines.mu.Unlock()

	end, err := e.await(ctx, op, places, arrived)
	if err != nil {
		e.abandon(context.WithoutCancel(ctx), places, steps, end)
		if errors.Is(err, errOvertaken) {
			err = nil // a refusal is a decision
		}
		return end - arrived, err
	}
	end = arrived
	for i := range places {
		end = max(end, places[i].turn)
	}
	for i := range places {
		steps[i] = places[i].stepAt(end)
	}
	return end - arrived, nil
}

func (e *Engine) now() int64 { return e.Clock.Now().Timer() }

// stepAt returns the step of a place that has left its line, as of the given time.
func (p *place) stepAt(now int64) Step {
	s := p.step
	s.Level.Advance(max(now-p.levelAt, 0))
	if s.Taken = min(s.Taken, s.Cost); !s.Level.InWindowOf(now - p.turn) {
		s.Taken = 0
	}
	return s
}

// await waits until all of places have left their lines, or their call cannot go on.
// It returns the time then.
func (e *Engine) await(ctx context.Context, op Op, places []place, now int64) (int64, error) {
	var timer <-chan time.Time
	for timerAt := int64(never); ; now = max(now, e.now()) {
		e.lines.mu.Lock()
		due := follow(places, now)
		next, done, err := poll(op, places, now)
		var q *question
		if !done && next <= now && due == nil && ctx.Err() == nil {
			q = nextQuestion(places, now)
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
		case <-places[0].wake:
		case <-ctx.Done():
		}
	}
}

// follow puts the lines of places under the limits that are now in force.
func follow(places []place, now int64) (due []settlement) {
	for i := range places {
		if p := &places[i]; p.line != nil {
			due = p.follow(now, due)
		}
	}
	return due
}

// poll lets those of places pass whose turn has come. Unless their call is then done,
// it returns when to look again.
func poll(op Op, places []place, now int64) (next int64, done bool, err error) {
	next, done = never, true
	last := now // the latest turn that was promised
	for i := range places {
		p := &places[i]
		p.serve(now)
		switch ln := p.line; {
		case p.err != nil:
			return now, true, p.err
		case op == Take && p.step.Refuses():
			return now, true, errOvertaken
		case ln == nil:
			continue
		case p.step.Outcome == Queued:
			next = min(next, p.askAt())
		case ln.moved && p == front(&ln.reserved):
			next = min(next, ln.turnOf(p))
		default:
			last = max(last, p.turn)
		}
		done = false
	}
	if last > now {
		next = min(next, last)
	}
	return next, done, nil
}

// serve lets p pass if it has reserved its tokens and its turn has come.
func (p *place) serve(now int64) {
	ln := p.line
	if ln == nil || p.step.Outcome != Charged {
		return
	}
	// A promised turn holds even if a call ahead, which keeps a share of the burst, waits on.
	if ln.serve(now); p.line != nil && p.turn <= now {
		ln.pass(p)
	}
}

// abandon takes the places of a call that will not pass out of their lines, and gives
// back what the call took. It leaves in steps what the call has then come to.
func (e *Engine) abandon(ctx context.Context, places []place, steps []Step, now int64) {
	var taken []Step // whose tokens were there
	e.lines.mu.Lock()
	due := follow(places, now)
	for i := range slices.Backward(places) { // the last first, so that none moves up
		p, s := &places[i], &steps[i]
		p.serve(now)
		switch *s = p.stepAt(now); {
		case p.asking:
			p.abandoned, s.Outcome = true, Read
		case p.line != nil:
			due = p.leave(now, due)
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
	_ = e.GiveBack(ctx, Refund, refunds) // the observer hears of a store that is down
}
