package rule

import "math"

// Figures are what a decision keeps of a [Level]: enough to report the key's usage and to refund
// the draw. The limit that their methods take must be the one that the level was under.
type Figures struct {
	Used  int64 // see [Level.Used]
	Taken int64 // the tokens that the call may get back

	// Reset is the time until all tokens are back. For a fixed window with nothing
	// used, it is the time until the window ends.
	Reset int64

	// at is the time that Reset counts from, on the limit's clock. In a sliding window it is the
	// time of the draw.
	at int64

	// Under an Even limit, Reset was rounded up by slack/N of a tick. To keep Figures small, the
	// other kinds reuse the field: a calendar for the end of the window, a sliding window for the
	// time until its next token, and calls in flight for the number of the draw's claim.
	slack int64
}

// Read sets f to the figures of l, for a call that took the given tokens.
func (f *Figures) Read(l *Level, taken int64) {
	limit := l.limit
	f.Used, f.Taken, f.at, f.slack = l.rate.whole(l.used), taken, limit.time(l.Now)-l.Now.Lag, l.used.slack
	switch {
	case limit.Kind != Even:
		f.readSlow(l)
	case l.rate != limit:
		f.Reset, f.slack = l.waitPastHandover(limit.Burst), 0
	case limit.Window:
		f.Reset = l.timeFor(max(l.used.ticks, 1))
	default:
		f.Reset = l.timeFor(l.used.ticks)
	}
}

// readSlow finishes Read for a limit that is not [Even].
func (f *Figures) readSlow(l *Level) {
	switch burst := l.limit.Burst; l.limit.Kind {
	case ByCalendar:
		f.Reset, f.slack = l.untilWindowsEnd(max(l.used.ticks, 1)), l.windowEnd()
		if !l.lots.IsEmpty() {
			f.Used, f.Reset = l.Used(), l.Wait(burst)
		}
	case Sliding:
		if f.Reset = 0; f.Used > 0 {
			f.Reset, f.slack = l.start-f.at, l.backAt(max(f.Used-burst, 0)+1)-f.at
		}
		f.at = l.Now.Mono - l.into
	default:
		f.Reset = min(f.Used, 1) * placeWait
	}
}

// WindowLength returns the length of the calendar's window that f were read in.
func (f *Figures) WindowLength(limit *Rate) int64 {
	start, end := limit.Calendar.Window(f.slack - 1)
	return end - start
}

// Remaining returns the whole tokens that are left, never below 0.
func (f *Figures) Remaining(limit *Rate) int64 { return max(limit.Burst-f.Used, 0) }

// UntilFull returns the time until all tokens are back, which is 0 if none is in use.
func (f *Figures) UntilFull() int64 {
	if f.Used == 0 {
		return 0
	}
	return f.Reset
}

// UntilNext returns the time until one more token is available, or 0 if all are.
func (f *Figures) UntilNext(limit *Rate) int64 {
	switch {
	case f.Used == 0:
		return 0
	case limit.Kind == Sliding:
		return f.slack
	case limit.Kind == ByCalendar && f.Used > limit.N:
		return min(limit.Calendar.later(f.slack-1, max(f.Used-limit.Burst, 0)/limit.N)-f.at, f.Reset)
	case limit.Kind != Even:
		return f.Reset
	}
	return f.untilUsed(limit, limit.span(min(f.Used, limit.Burst)-1, 0))
}

// untilUsed returns the time until the tokens in use have fallen to most.
func (f *Figures) untilUsed(limit *Rate, most span) int64 {
	return max(f.Reset+span{0, f.slack}.over(most)*limit.Tick, 0)
}

// Refunded returns the figures that the key would have had without the call. Unless the
// limit is [Even], their Reset may be too late.
func (f Figures) Refunded(limit *Rate) Figures {
	if limit.Kind != Even {
		f.Used, f.Taken = max(f.Used-f.Taken, 0), 0
		return f
	}
	taken := limit.span(f.Taken, 0)
	if f.Used = max(f.Used-f.Taken, 0); f.Used > 0 || !limit.Window {
		f.Reset = f.untilUsed(limit, taken)
	}
	f.Taken, f.slack = 0, (f.slack-taken.slack+limit.N)%limit.N
	return f
}

// A Receipt bounds the refund of a draw, so that no token comes back twice, once by the refill and
// once by the refund. Its times are on the clock of the draw's limit.
type Receipt struct {
	// A refund before From gives nothing. Either the clock has stepped back since the draw, or the
	// draw was timed by another store's clock.
	From int64

	// A refund at or after Until gives nothing, because all of the draw's tokens have refilled.
	// Under continuous refill they come back one by one. An earlier refund then gives back at most
	// what is still in use in a State with this Until as its Full, and this Slack.
	Until, Slack int64
}

// Unconditional is the receipt for tokens that cannot have come back yet, such as
// those reserved for a call that is still waiting.
var Unconditional = Receipt{From: math.MinInt64, Until: math.MaxInt64}

// UntilWindowEnds returns a receipt that is like [Unconditional], but expires with the window that
// l is in. A refund that arrives late then gives the next window nothing.
func (l *Level) UntilWindowEnds() Receipt {
	receipt := Unconditional
	if limit := l.limit; limit.Kind == ByCalendar {
		receipt.Until = l.windowEnd()
	} else if limit.Window {
		t, into := limit.clock(&l.Now)
		receipt.Until = t - into + limit.Tick
	}
	return receipt
}

// Shift returns r on a clock that is ahead by d.
func (r Receipt) Shift(d int64) Receipt {
	if r.From != Unconditional.From {
		r.From += d
	}
	if r.Until != Unconditional.Until {
		r.Until += d
	}
	return r
}

// Covers returns the most tokens that r would give back now, rounded up.
func (r Receipt) Covers(limit *Rate, now Time) int64 {
	t := limit.time(now)
	switch {
	case t < r.From || t >= r.Until:
		return 0
	case limit.Window || !limit.Refills() || r.Until == Unconditional.Until:
		return MaxTokens
	}
	return limit.whole(limit.used(r.Until-t, r.Slack))
}

// Receipt returns the receipt of the draw that left the key with f.
func (f *Figures) Receipt(limit *Rate) Receipt {
	lasts := f.Reset
	switch {
	case limit.Kind == ByCalendar:
		return Receipt{From: f.at - MaxLag, Until: f.slack}
	case limit.Kind == Sliding:
		return Receipt{From: f.at - 2*MaxLag, Until: f.at + limit.Period} // f.at does not include the lag
	case limit.Kind == InFlight:
		return ClaimReceipt(f.slack)
	case limit.Window:
		lasts = (lasts-1)%limit.Tick + 1
	}
	return Receipt{From: f.at - MaxLag, Until: f.at + lasts, Slack: f.slack}
}

// Honours reports whether the receipt of a draw that was made under old is valid under r.
func (r *Rate) Honours(old *Rate) bool {
	return !r.Refills() || r.Kind == ByCalendar && old.Kind == ByCalendar && r.Period == old.Period || *r == *old
}

// Refundable returns the most tokens that a refund may give back if the key's limit has changed
// since the draw, from old to the limit of l. The time of the change is not known. So Refundable
// works out how many whole tokens would still be in use under each limit, and returns the smaller
// number.
func (f *Figures) Refundable(old *Rate, l *Level) int64 {
	receipt, now := f.Receipt(old), old.time(l.Now)
	if now < receipt.From || now >= receipt.Until {
		return 0
	}
	underOld := f.Used // for as long as a calendar's receipt holds
	if old.Kind == Even {
		underOld, _ = old.tokens(old.used(f.at+f.Reset-now, f.slack))
	}
	var since Level // the key, had the new limit applied from the draw on
	since.Load(State{}, l.limit, l.Now.Add(min(f.at-now, 0)))
	since.Take(f.Used, 0)
	since.Load(since.State(), l.limit, l.Now)
	underNew, _ := l.limit.tokens(since.used)
	return min(underOld, underNew)
}
