package rule

import "time"

// This file has the arithmetic for a limit whose windows follow a [Calendar].
//
// Such a limit is counted as a fixed window on Unix time. Its Tick is longer than any real window,
// and the current tick is placed so that it ends when the current window does. State.Full is then
// the end of the window in which the state was saved, plus one Tick for each further window that
// the key owes.
//
// A Tick is whole seconds plus one microsecond, and windows end on whole seconds. So the
// microseconds of Full count those further windows. That lets a state be read without its calendar,
// and a key need not store one.
//
// After a change of calendar or limit, some tokens may be due back at a time when no window ends.
// Those are kept apart, as one carried lot.

// calendarTick returns the Tick of a calendar's period.
func calendarTick(period int64) int64 {
	if period == Month {
		period += Day
	}
	return period + Day + Micro
}

// NewCalendarRate returns the rate of count tokens in each window of a calendar with the given
// period. Calls need a rate that also has the calendar itself; see [Rate.On].
func NewCalendarRate(count, period, burst int64) Rate {
	r := NewRate(count, calendarTick(period), burst, true, Micro)
	r.Kind, r.Period = ByCalendar, period
	return r
}

// On returns r, from [NewCalendarRate], with the windows of c.
func (r *Rate) On(c *Calendar) Rate {
	on := *r
	on.Calendar, on.withoutCalendar = c, r
	return on
}

// WithoutCalendar returns r without its calendar. A [State] refers to that rate, which is the same for all
// keys whatever their anchors and zones.
func (r *Rate) WithoutCalendar() *Rate {
	if r.withoutCalendar != nil {
		return r.withoutCalendar
	}
	return r
}

// AsLimit returns a rate under which s loads unchanged. A state does not record its calendar, so
// for a calendar limit AsLimit makes one up whose window ends at the same time.
func (s State) AsLimit() Rate {
	r := s.Limit()
	if r.Kind != ByCalendar {
		return *r
	}
	end, _ := s.firstWindow()
	c := new(Calendar)
	c.Init(r.Period, time.UTC, time.Unix(0, end))
	return r.On(c)
}

// firstWindow is for a state under a calendar. It returns the end of the window in which s was
// saved, and the tokens that were in use then.
func (s State) firstWindow() (end int64, used span) {
	further := floorMod(s.Full, second) / Micro
	return s.Full - further*s.Rate.Tick, span{further + 1, s.Slack}
}

func (l *Level) windowEnd() int64 { return l.start + l.rate.Tick }

// StartCalendar is [Level.Start] under a calendar.
func (l *Level) StartCalendar(limit *Rate, now *Time) {
	t := now.Steady - now.Skew
	_, end := limit.Calendar.Window(t)
	start := end - limit.Tick
	l.Now, l.limit, l.rate, l.used, l.start, l.into, l.lots = *now, limit, limit, span{}, start, t-start, Lots{}
}

// ResumeCalendar is [Level.Resume] under a calendar, for a state with no lots. If the state is not
// due to be full at the end of the current window, it does nothing and returns false.
func (l *Level) ResumeCalendar(full, slack int64) bool {
	if full != l.windowEnd() {
		return false
	}
	l.used = span{1, slack}
	return true
}

// loadCalendar finishes Load under a calendar. If s was counted under another limit, anchor or
// zone, it converts the tokens in use so that the change forgives no debt.
func (l *Level) loadCalendar(s State) {
	limit, now := l.limit, l.start+l.into
	if s.Next != nil {
		s = s.current(l.Now)
	}
	if s.Rate == limit.withoutCalendar && s.Lots.IsEmpty() && l.ResumeCalendar(s.Full, s.Slack) {
		return
	}

	old := s.Rate
	used, firstEnd := l.inUse(s)
	var early int64 // how many ticks of the old rate keep their old time of coming back
	if old.fasterThan(limit) {
		early = used.over(old.span(limit.Burst, 0))
	}
	if old.Window && old.Period == limit.Period && firstEnd != l.windowEnd() { // the anchor or the zone has changed
		early = used.ticks // otherwise a change to windows that end sooner would pay off a debt
	}
	var lots [2]Lot
	var ahead int64 // those of the early tokens that the new limit gives back in the same windows
	if early > 0 {
		lots[0] = Lot{Until: firstEnd + (early-1)*old.tickTime(), Tokens: old.whole(used) - old.whole(used.after(early))}
		if old.Window && old.Period == limit.Period && firstEnd == l.windowEnd() {
			lots[0].Until = now + l.untilWindowsEnd(early) - l.Now.Lag
			ahead = min(lots[0].Tokens, limit.whole(span{early, 0})) // otherwise those windows would pay off the rest too
			lots[0].Tokens -= ahead
		}
		used = used.after(early)
	}
	l.used, lots[1] = limit.span(old.whole(used)+ahead, 0), s.carried(now)

	owed, merged := limit.whole(l.used), int64(0)
	var carried Lot
	for _, lot := range lots {
		if tokens := min(lot.Tokens, l.spareBy(lot.Until, old, owed)-merged); tokens > 0 {
			l.used, lot.Tokens, merged = limit.add(l.used, limit.span(tokens, 0)), lot.Tokens-tokens, merged+tokens
		}
		if lot.Tokens > 0 {
			carried = Lot{Until: max(carried.Until, lot.Until), Tokens: min(carried.Tokens+lot.Tokens, MaxTokens)}
		}
	}
	l.lots = Lots{}.with(carried)
}

// spareBy returns how many tokens can move from a lot that comes back at until into the ordinary
// count of l, because the windows up to then have refill to spare. l was loaded from a state under
// old, and owed is its ordinary count. If those tokens stayed in the lot, they would come back on
// top of the windows' refill, which would forgive a debt.
func (l *Level) spareBy(until int64, old *Rate, owed int64) int64 {
	limit, now := l.limit, l.start+l.into
	sameWindows, windows := old.Kind == ByCalendar && old.Period == limit.Period, int64(1)
	if sameWindows && limit.N > old.N && until > l.windowEnd() {
		windows = limit.Calendar.between(now, until)
	}
	if until != now+l.untilWindowsEnd(windows)-l.Now.Lag {
		return 0
	}
	if sameWindows {
		owed = min(owed, windows*old.N) // the rest is owed by later windows
	}
	return windows*limit.N - owed
}

// inUse returns the tokens that s has in use at the time of l, and the Unix time at which the first
// of them come back. l is under a calendar.
func (l *Level) inUse(s State) (used span, firstEnd int64) {
	old, now := s.Rate, l.start+l.into
	t := old.time(l.Now)
	if old.Kind != ByCalendar || s.Full <= t {
		used = s.used(t)
		return used, now + s.Full - t - (used.ticks-1)*old.Tick
	}
	switch firstEnd, used = s.firstWindow(); {
	case firstEnd-now > old.Tick: // the clock has stepped far back
		return used, l.windowEnd()
	case firstEnd > now:
		return used, firstEnd
	case old.Period == l.limit.Period && used.ticks > 1:
		return used.after(1 + l.limit.Calendar.between(firstEnd, now)), l.windowEnd()
	}
	passed := 1 + (now-firstEnd)/old.Period
	return used.after(passed), firstEnd + passed*old.Period
}

// carried returns the carried lot of a calendar's state, or the zero Lot if it is back by now.
func (s State) carried(now int64) Lot {
	if lot := s.Lots.first(); lot.Until > now {
		return lot
	}
	return Lot{}
}

// untilWindowsEnd is timeFor under a calendar.
func (l *Level) untilWindowsEnd(ticks int64) int64 {
	if ticks <= 1 {
		return l.timeFor(ticks)
	}
	now := l.start + l.into
	return l.limit.Calendar.later(now, ticks-1) - now + l.Now.Lag
}

// calendarWait is Wait under a calendar, for no more tokens than the burst.
func (l *Level) calendarWait(tokens int64) int64 {
	r := l.limit
	until := func(tokens int64) int64 { return l.untilWindowsEnd(l.used.over(r.span(r.Burst-tokens, 0))) }
	wait := until(tokens)
	if l.lots.IsEmpty() {
		return wait
	}
	carried := l.lots.first()
	wait = max(wait, carried.Until-l.start-l.into+l.Now.Lag)
	if tokens+carried.Tokens <= r.Burst {
		wait = min(wait, until(tokens+carried.Tokens))
	}
	return wait
}

// refundCalendar gives back tokens that were drawn in the window that ends at until.
func (l *Level) refundCalendar(tokens, until int64) {
	r, carried := l.limit, l.lots.first()
	fromCarried := min(max(tokens-r.whole(l.used), 0), carried.Tokens)
	if until <= carried.Until && (until == carried.Until || until != l.windowEnd()) {
		fromCarried = min(tokens, carried.Tokens)
	}
	carried.Tokens -= fromCarried
	l.used, l.lots = r.sub(l.used, r.span(tokens-fromCarried, 0)), Lots{}.with(carried)
}
