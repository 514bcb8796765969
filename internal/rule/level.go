package rule

// A Level is a key at one instant, under the limit in force. A store loads a level
// from a [State], a call reads and changes it, and the store saves its new state.
type Level struct {
	Now Time

	limit *Rate
	rate  *Rate // what used is counted in: limit, or an older rate while an excess comes back
	used  span
	start int64 // when the current tick began, on rate's clock
	into  int64 // how long ago that was
	lots  Lots
}

// Load sets l to the level of s at now under limit. Under a limit that holds nothing,
// the level is zero and must not be saved.
func (l *Level) Load(s State, limit *Rate, now Time) {
	if limit.Kind == ByCalendar {
		l.StartCalendar(limit, &now)
	} else {
		l.Start(limit, &now)
	}
	switch {
	case s.Rate == nil:
	case limit.Kind == Even && s.Rate == limit && s.Next == nil:
		l.Resume(s.Full, s.Slack)
	case limit.Kind == InFlight:
		l.used.ticks = s.Slack
	case limit.Burst == 0:
	case limit.Kind == Even:
		l.carryOver(s)
	case limit.Kind == ByCalendar:
		l.loadCalendar(s)
	default:
		l.loadSliding(s)
	}
}

// Start is the first half of Load under an [Even] limit, for a store that would rather not
// build a State. It sets l to the level of a key that has used nothing.
func (l *Level) Start(limit *Rate, now *Time) {
	t, into := limit.clock(now)
	l.Now, l.limit, l.rate, l.used, l.start, l.into, l.lots = *now, limit, limit, span{}, t-into, into, Lots{}
}

// Resume is the second half of Load, for a state that was counted under the limit in force alone.
func (l *Level) Resume(full, slack int64) { l.used = l.rate.used(full-l.start-l.into, slack) }

// carryOver is the second half of Load for any other state. What that has used stays used.
// A key that has used more than the new burst keeps its old rate for the excess, if that is faster.
func (l *Level) carryOver(s State) {
	if s.Next != nil {
		s = s.current(l.Now)
	}
	t, into := s.Rate.clock(&l.Now)
	used := s.used(t)
	if r := s.Rate; r.Kind == ByCalendar { // with no calendar to go by, each window after the first lasts a Tick
		t = r.time(l.Now)
		_, saved := s.firstWindow()
		used = s.used(t)
		used.ticks = min(used.ticks, saved.ticks)
		into = t - s.Full + used.ticks*r.Tick
		if carried := s.carried(t); carried.Tokens > 0 {
			if used.ticks == 0 {
				into = t - carried.Until + floorMod(carried.Until, second) - second + r.Tick
			}
			used = r.add(used, r.span(carried.Tokens, 0))
		}
	}
	if s.Rate.fasterThan(l.limit) && used.over(s.Rate.span(l.limit.Burst, 0)) > 0 {
		l.rate, l.used, l.start, l.into = s.Rate, used, t-into, into
	} else {
		l.used = s.Rate.convert(used, l.limit)
	}
}

// State returns what to store.
func (l *Level) State() State {
	switch l.limit.Kind {
	case Sliding:
		return State{Full: l.start, Slack: l.used.ticks, Rate: l.limit, Lots: l.lots}
	case InFlight:
		return l.limit.Holding(l.used.ticks)
	default:
	}
	full, slack, _ := l.Numbers()
	if l.rate == l.limit {
		return State{Full: full, Slack: slack, Rate: l.limit.Shared(), Lots: l.lots}
	}
	return State{Full: full, Slack: slack, Rate: l.rate, Next: l.limit}
}

// Numbers is State for a level that was resumed, for a store that would rather not build one. It
// reports whether the state is counted under its limit alone and has no lots, so that the numbers are all of it.
func (l *Level) Numbers() (full, slack int64, alone bool) {
	return l.start + l.used.ticks*l.rate.Tick, l.used.slack, l.rate == l.limit && l.lots.IsEmpty()
}

// Limit returns the limit that l was loaded under.
func (l *Level) Limit() *Rate { return l.limit }

// IsFull reports whether the key has used nothing.
func (l *Level) IsFull() bool { return l.used.ticks == 0 && l.lots.IsEmpty() }

// Used returns the tokens in use, rounded up. It is above the burst for a key in debt.
func (l *Level) Used() int64 {
	used := l.rate.whole(l.used)
	if l.limit.Kind == ByCalendar {
		used += l.lots.first().Tokens
	}
	return used
}

// UsesMoreThan reports whether l has more in use than o, a level under the same
// limit at the same moment.
func (l *Level) UsesMoreThan(o *Level) bool {
	if l.rate != o.rate || l.lots != o.lots {
		return l.Used() > o.Used()
	}
	return l.used.over(o.used) > 0
}

// Wait returns how long it is until tokens are available, or 0 if they are now.
// Tokens may be more than the burst if they are for several calls in a queue: the wait is
// then that of the last, given that each call takes its tokens as soon as they are there.
func (l *Level) Wait(tokens int64) int64 {
	r := l.rate
	most := r.allButOne // that may be in use
	if r != l.limit || !r.Refills() || tokens > r.Burst {
		return l.waitSlow(tokens)
	}
	if tokens != 1 {
		most = r.span(r.Burst-tokens, 0)
	}
	ticks := l.used.over(most)
	if r.Kind == ByCalendar && (ticks > 1 || !l.lots.IsEmpty()) {
		return l.calendarWait(tokens)
	}
	return l.timeFor(ticks)
}

// waitSlow is Wait for all but the most common case.
func (l *Level) waitSlow(tokens int64) int64 {
	switch limit := l.limit; {
	case limit.Kind == InFlight && l.used.ticks+tokens > limit.Burst:
		return placeWait
	case limit.Kind == InFlight || limit.Burst == 0:
		return 0
	case limit.Kind == Sliding:
		return l.slidingWait(tokens)
	case tokens > limit.Burst:
		behind := *l
		behind.Take(tokens-limit.Burst, 0)
		return behind.Wait(limit.Burst)
	}
	return l.waitPastHandover(tokens)
}

func (l *Level) waitPastHandover(tokens int64) int64 {
	in, s := l.State().handover(l.Now)
	var then Level
	then.Load(s, l.limit, l.Now.Add(in))
	return in + max(then.Wait(tokens), l.Now.Lag)
}

// timeFor returns the time until ticks have ended. The first of them is under way.
func (l *Level) timeFor(ticks int64) int64 {
	if ticks <= 0 {
		return 0
	}
	return ticks*l.rate.Tick - l.into + l.Now.Lag
}

// Take uses tokens, however few are left, for a call that passes after wait.
//
// A call counts wholly in the fixed window where it passes, so it also uses up what
// the earlier windows have left. Take returns how many tokens it used in all.
func (l *Level) Take(tokens, wait int64) (taken int64) {
	r := l.rate
	if r.Kind == Sliding {
		l.TakeLot(Lot{l.Now.Mono + max(wait-l.Now.Lag, 0) + r.Period, tokens})
		return tokens
	}
	cost := r.one
	if tokens != 1 {
		cost = r.span(tokens, 0)
	}
	if wait > 0 && r.Window && r == l.limit {
		if ticks := l.windowsEndingIn(wait); l.used.ticks <= ticks {
			tokens += (ticks-l.used.ticks)*r.N + l.used.slack
			l.used = span{ticks, 0}
		}
	}
	l.used = r.add(l.used, cost)
	return tokens
}

// windowsEndingIn returns how many windows end before a timer of d nanoseconds fires.
func (l *Level) windowsEndingIn(d int64) int64 {
	if c := l.limit.Calendar; c != nil {
		return c.between(l.start+l.into, l.start+l.into+max(d-l.Now.Lag, 0))
	}
	return (d - l.Now.Lag + l.into) / l.limit.Tick
}

// Refund gives tokens back, as far as the receipt of their draw allows.
func (l *Level) Refund(tokens int64, receipt Receipt) {
	limit, now := l.limit, l.limit.time(l.Now)
	if now < receipt.From || now >= receipt.Until {
		return
	}
	back := l.rate.span(tokens, 0)
	switch {
	case limit.Kind == ByCalendar:
		l.refundCalendar(tokens, receipt.Until)
		return
	case limit.Kind == Sliding:
		l.refundSliding(tokens, receipt.Until)
		return
	case limit.Kind == Even && !limit.Window && receipt != Unconditional:
		still := State{Full: receipt.Until, Slack: receipt.Slack, Rate: limit}.used(now)
		if l.rate != limit {
			still = limit.convert(still, l.rate)
		}
		if back.over(still) > 0 {
			back = still
		}
	}
	l.used = l.rate.sub(l.used, back)
	if l.rate != limit {
		s := l.State()
		s.Next = nil // so that Load looks again at whether there is an excess
		l.Load(s, limit, l.Now)
	}
}

// Bound narrows a refund, so that it gives back no more than l has in use.
func (l *Level) Bound(tokens int64, receipt Receipt) (int64, Receipt) {
	if l.limit.Window || l.rate != l.limit {
		return min(tokens, l.Used()), receipt
	}
	if s := l.State(); s.Full < receipt.Until || s.Full == receipt.Until && s.Slack > receipt.Slack {
		receipt.Until, receipt.Slack = s.Full, s.Slack
	}
	return tokens, receipt
}

// Clear gives all of the key's tokens back.
func (l *Level) Clear() { l.Load(State{}, l.limit, l.Now) }

// Change puts l under another limit.
func (l *Level) Change(limit *Rate) { l.Load(l.State(), limit, l.Now) }

// Advance moves l on to when a timer of d nanoseconds fires.
func (l *Level) Advance(d int64) {
	drawnAt := l.Now.Mono - l.into
	if l.Load(l.State(), l.limit, l.Now.After(d)); l.limit.Kind == Sliding {
		l.into = l.Now.Mono - drawnAt
	}
}

// InWindowOf reports whether a draw that passed the given time ago counted in the
// window that l is in. Without fixed windows that is always so.
func (l *Level) InWindowOf(ago int64) bool {
	if c := l.limit.Calendar; c != nil {
		start, _ := c.Window(l.start + l.into)
		return ago <= l.start+l.into-start
	}
	_, into := l.limit.clock(&l.Now)
	return !l.limit.Window || ago <= into
}
