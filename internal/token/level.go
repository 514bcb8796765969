package token

// A Level is a key's state at one instant, under the limit in force.
type Level struct {
	Now Time

	limit *Rate
	rate  *Rate // what used is counted in: limit, unless an excess still drains
	used  span
	tick  int64 // when the current tick began, on rate's clock
	into  int64 // how long ago that was
}

// Load sets l to the level of s at now under limit. What was used stays used.
// Under a limit that holds nothing the level is zero, and not one to store.
func (l *Level) Load(s State, limit *Rate, now Time) {
	t, into := limit.clock(now)
	l.Now, l.limit, l.rate, l.used, l.tick, l.into = now, limit, limit, span{}, t-into, into
	if s.Rate == limit && s.Next == nil {
		l.used = s.used(t)
	} else if s.Rate != nil && limit.Burst > 0 {
		l.adopt(s)
	}
}

// adopt carries over a state that was counted under another limit. A key that
// is over the new burst keeps its old rate for the excess, if that is faster.
func (l *Level) adopt(s State) {
	if s.Next != nil {
		s = s.settled(l.Now)
	}
	t, into := s.Rate.clock(l.Now)
	used := s.used(t)
	if s.Rate.fasterThan(l.limit) && used.over(s.Rate.span(l.limit.Burst, 0)) > 0 {
		l.rate, l.used, l.tick, l.into = s.Rate, used, t-into, into
	} else {
		l.used = s.Rate.convert(used, l.limit)
	}
}

// State returns what to store.
func (l *Level) State() State {
	s := State{Full: l.tick + l.used.ticks*l.rate.Tick, Slack: l.used.slack, Rate: l.rate}
	if l.rate != l.limit {
		s.Next = l.limit
	}
	return s
}

// IsFull reports whether the key has used nothing.
func (l *Level) IsFull() bool { return l.used.ticks == 0 }

// Left returns the whole tokens that are left, never below 0.
func (l *Level) Left() int64 {
	if l.rate != l.limit {
		return 0
	}
	return l.rate.left(l.used)
}

// Wait returns how long it is until tokens, at most the burst, are left: 0 if
// they are left now.
func (l *Level) Wait(tokens int64) int64 {
	r := l.rate
	if r != l.limit {
		in, s := l.State().handover(l.Now)
		var then Level
		then.Load(s, l.limit, l.Now.Add(in))
		return in + max(then.Wait(tokens), l.Now.Lag)
	}
	var room span
	if tokens == 1 {
		room = r.allButOne
	} else if tokens != r.Burst {
		room = r.span(r.Burst-tokens, 0)
	}
	return r.wait(l.used.over(room), l.into, l.Now)
}

// Take uses tokens, however few are left, for a call that passes after wait. It
// returns them, plus those of earlier windows that the call had to pass over.
func (l *Level) Take(tokens, wait int64) (taken int64) {
	r := l.rate
	cost := r.one
	if tokens != 1 {
		cost = r.span(tokens, 0)
	}
	if wait > 0 && r.Window && r == l.limit {
		// All of the call counts in the window where it passes.
		if ticks := (wait - l.Now.Lag + l.into) / r.Tick; l.used.ticks <= ticks {
			tokens += (ticks-l.used.ticks)*r.N + l.used.slack
			l.used = span{ticks, 0}
		}
	}
	l.used = r.add(l.used, cost)
	return tokens
}

// Give returns tokens that were taken at the given Unix time. It does nothing
// if their window has ended.
func (l *Level) Give(tokens, takenAt int64) { l.give(l.rate.span(tokens, 0), takenAt) }

// Undo is Give for the whole of a draw that left the key in state s. It returns
// nothing once a later call waits for tokens, nor those that have come back since.
func (l *Level) Undo(tokens, takenAt int64, s State) {
	now := l.State()
	if l.Wait(0) > 0 && (now.Full > s.Full || now.Full == s.Full && now.Slack < s.Slack) {
		return
	}
	cost := l.rate.span(tokens, 0)
	if out := (State{Full: s.Full, Rate: l.rate}).used(l.tick + l.into); out.ticks < cost.ticks {
		cost = out
	}
	l.give(cost, takenAt)
}

func (l *Level) give(tokens span, takenAt int64) {
	if l.rate.Window && takenAt < l.Now.Unix()-l.into {
		return
	}
	l.used = l.rate.sub(l.used, tokens)
	if l.rate != l.limit {
		s := l.State()
		s.Next = nil // the excess may be gone
		l.Load(s, l.limit, l.Now)
	}
}

// Clear makes the bucket full.
func (l *Level) Clear() { l.Load(State{}, l.limit, l.Now) }

// Advance moves l on by d nanoseconds of the wall clock.
func (l *Level) Advance(d int64) { l.Load(l.State(), l.limit, l.Now.After(d)) }
