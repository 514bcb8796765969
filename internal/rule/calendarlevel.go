package rule

import "time"

// This file is the rule of a limit whose windows follow a [Calendar].
//
// It is counted as a fixed window, on Unix time. Its Tick is longer than any of its windows,
// and the current tick is placed so that it ends with the current window. A State's Full is
// then the end of the window that it was saved in, plus a Tick for each further window that it
// owes. A Tick is whole seconds and a microsecond, so the microseconds of Full count those
// windows. Thus a state can be read without its calendar, and keys need not keep theirs.
//
// Tokens that come back at another time than a window's end, because the calendar or the limit
// has changed, are carried apart as one lot.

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

// Shared returns the rate that a [State] under r refers to: r without its calendar.
func (r *Rate) Shared() *Rate {
	if r.withoutCalendar != nil {
		return r.withoutCalendar
	}
	return r
}

// AsLimit returns a rate under which s can be loaded as it is. For a calendar it has a
// stand-in, whose window ends when the one that s was saved in does.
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

// firstWindow returns the end of the window that a calendar's state was saved in, and what was in use then.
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

// ResumeCalendar is [Level.Resume] under a calendar, for a state with no lots. It does
// nothing and returns false unless all that the state has used is of the current window.
func (l *Level) ResumeCalendar(full, slack int64) bool {
	if full != l.windowEnd() {
		return false
	}
	l.used = span{1, slack}
	return true
}

// loadCalendar is the second half of Load under a calendar.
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
	var early int64 // the ticks of old whose tokens come back when they would have
	if old.fasterThan(limit) {
		early = used.over(old.span(limit.Burst, 0))
	}
	if old.Window && old.Period == limit.Period && firstEnd != l.windowEnd() { // the anchor or the zone has changed
		early = used.ticks // or a change to windows that end sooner would pay off a debt
	}
	var lots [2]Lot
	var ahead int64 // the tokens of those ticks that the new limit gives back in the same windows
	if early > 0 {
		lots[0] = Lot{Until: firstEnd + (early-1)*old.tickTime(), Tokens: old.whole(used) - old.whole(used.after(early))}
		if old.Window && old.Period == limit.Period && firstEnd == l.windowEnd() {
			lots[0].Until = now + l.untilWindowsEnd(early) - l.Now.Lag
			ahead = min(lots[0].Tokens, limit.whole(span{early, 0})) // or those windows would pay off the rest too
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

// spareBy returns how many tokens of a lot that comes back at until can join those that l owes, because
// its windows have room to give them back by then. l was loaded from a state under old. Left in the lot,
// those tokens would come back on top of what the windows give, which would forgive a debt.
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

// inUse returns what s has in use at the time of l, which is under a calendar, and the Unix
// time at which the first tick of that ends.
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

// carried returns the lot that a calendar's state carries, unless that is back by now.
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

// calendarWait is Wait for tokens up to the burst.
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
