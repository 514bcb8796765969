package rule

// A Level is a key's tokens at one instant, under the limit in force. A store loads a level from a
// [State], a call reads and changes it, and the store saves its new state.
type Level struct {
	Now Time

	limit *Rate
	rate  *Rate // the rate that used is counted in: limit, or the old rate until a handover
	used  span
	start int64 // when the current tick began, on rate's clock
	into  int64 // how long ago that was
	lots  Lots  // see sliding.go and calendarlevel.go
}

// Load sets l to the level of s at now, under limit. If the limit's burst is 0, the level shows
// nothing in use and must not be saved.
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

// Start sets l to the level of a full key under an [Even] limit. Start followed by [Level.Resume]
// is a faster Load, which spares the caller building a State.
func (l *Level) Start(limit *Rate, now *Time) {
	t, into := limit.clock(now)
	l.Now, l.limit, l.rate, l.used, l.start, l.into, l.lots = *now, limit, limit, span{}, t-into, into, Lots{}
}

// Resume follows Start, and sets the tokens in use from the Full and Slack of a state. The state's
// Rate must be the limit of l, and it must have no Next.
func (l *Level) Resume(full, slack int64) { l.used = l.rate.used(full-l.start-l.into, slack) }

// carryOver finishes Load under an Even limit, for a state that was counted under another. The
// tokens in use stay in use. If they exceed the new burst and the old rate is faster, the excess
// comes back at the old rate.
func (l *Level) carryOver(s State) {
	if s.Next != nil {
		s = s.current(l.Now)
	}
	t, into := s.Rate.clock(&l.Now)
	used := s.used(t)
	if r := s.Rate; r.Kind == ByCalendar { // the old calendar is not known, so take each window after the first to last a Tick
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
		return State{Full: full, Slack: slack, Rate: l.limit.WithoutCalendar(), Lots: l.lots}
	}
	return State{Full: full, Slack: slack, Rate: l.rate, Next: l.limit}
}

// Numbers returns the Full and Slack of l.State(), without building a State. alone reports whether
// those two are all that need saving, because the level has no lots and is counted at the rate of
// its own limit.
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

// Wait returns how long it is until the given tokens are available, or 0 if they are now.
//
// The tokens may exceed the burst if they are the total of several calls in a queue. The wait is
// then that of the last call, if each takes its tokens as soon as they are available.
func (l *Level) Wait(tokens int64) int64 {
	r := l.rate
	most := r.allButOne // the most that may be in use for the tokens to be available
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

// waitPastHandover is Wait for a level whose excess is still coming back at the old rate.
func (l *Level) waitPastHandover(tokens int64) int64 {
	in, s := l.State().handover(l.Now)
	var then Level
	then.Load(s, l.limit, l.Now.Add(in))
	return in + max(then.Wait(tokens), l.Now.Lag)
}

// timeFor returns the time until the given number of ticks have ended, counting the current one.
func (l *Level) timeFor(ticks int64) int64 {
	if ticks <= 0 {
		return 0
	}
	return ticks*l.rate.Tick - l.into + l.Now.Lag
}

// Take uses tokens, however few are left, for a call that passes after wait. It returns how many it
// used.
//
// That can be more than was asked for. A call counts wholly in the fixed window in which it passes,
// so one that waits for a later window also uses up what the earlier ones have left.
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

// Bound reduces a refund's tokens or its receipt, so that it gives back no more than l has in use.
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

// Advance moves l forward by d nanoseconds, as a timer measures them; see [Time.After].
func (l *Level) Advance(d int64) {
	drawnAt := l.Now.Mono - l.into
	if l.Load(l.State(), l.limit, l.Now.After(d)); l.limit.Kind == Sliding {
		l.into = l.Now.Mono - drawnAt
	}
}

// InWindowOf reports whether a draw that passed the given time ago was counted in the window that l
// is in. It is always true for a limit that has no fixed windows.
func (l *Level) InWindowOf(ago int64) bool {
	if c := l.limit.Calendar; c != nil {
		start, _ := c.Window(l.start + l.into)
		return ago <= l.start+l.into-start
	}
	_, into := l.limit.clock(&l.Now)
	return !l.limit.Window || ago <= into
}
