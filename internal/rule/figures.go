package rule

import "math"

// Figures are what a call keeps of a [Level]: enough to report the key and to
// refund the draw. Their methods take the limit that the level was under.
type Figures struct {
	Used  int64 // see [Level.Used]
	Taken int64 // the tokens that the call may get back

	// Reset is the time until all tokens are back. For a fixed window with nothing
	// used, it is the time until the window ends.
	Reset int64

	at    int64 // when Reset counts from, on the limit's clock
	slack int64 // Reset was rounded up by slack/N of a tick
}

// Read sets f to the figures of l, for a call that took the given tokens.
func (f *Figures) Read(l *Level, taken int64) {
	limit := l.limit
	f.Used, f.Taken, f.at, f.slack = l.Used(), taken, limit.time(l.Now)-l.Now.Lag, l.used.slack
	switch {
	case l.rate != limit:
		f.Reset, f.slack = l.waitPastHandover(limit.Burst), 0
	case limit.Window:
		f.Reset = l.timeFor(max(l.used.ticks, 1))
	default:
		f.Reset = l.timeFor(l.used.ticks)
	}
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
	if f.Used == 0 {
		return 0
	}
	return f.untilUsed(limit, limit.span(min(f.Used, limit.Burst)-1, 0))
}

// untilUsed returns the time until no more than most is in use.
func (f *Figures) untilUsed(limit *Rate, most span) int64 {
	return max(f.Reset+span{0, f.slack}.over(most)*limit.Tick, 0)
}

// Refunded returns the figures that the key would have had without the call.
func (f Figures) Refunded(limit *Rate) Figures {
	taken := limit.span(f.Taken, 0)
	if f.Used = max(f.Used-f.Taken, 0); f.Used > 0 || !limit.Window {
		f.Reset = f.untilUsed(limit, taken)
	}
	f.Taken, f.slack = 0, (f.slack-taken.slack+limit.N)%limit.N
	return f
}

// A Receipt bounds the refund of a draw, so that no token comes back twice. Its
// times are on the clock of the draw's limit.
type Receipt struct {
	// A refund before From gives nothing: the clock has stepped back since the
	// draw, or is another store's.
	From int64

	// A refund from Until on gives nothing, because all of the draw's tokens are back by
	// then. Under a continuous limit they come back one by one, so an earlier refund gives
	// only those that a key which is full at Until, less Slack, still has in use.
	Until, Slack int64
}

// Unconditional is the receipt for tokens that cannot have come back yet, such as
// those reserved for a call that is still waiting.
var Unconditional = Receipt{From: math.MinInt64, Until: math.MaxInt64}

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
	case limit.Window || r.Until == Unconditional.Until:
		return MaxTokens
	}
	whole, part := limit.tokens(limit.used(r.Until-t, r.Slack))
	return whole + min(part, 1)
}

// Receipt returns the receipt of the draw that left the key with f.
func (f *Figures) Receipt(limit *Rate) Receipt {
	lasts := f.Reset
	if limit.Window {
		lasts = (lasts-1)%limit.Tick + 1
	}
	return Receipt{From: f.at - ShortStep, Until: f.at + lasts, Slack: f.slack}
}

// Refundable bounds a refund when the key's limit has changed since the draw, from old to
// that of l. It is not known when the change came. So Refundable works out how many whole
// tokens would still be in use under each of the two limits, and returns the lesser.
func (f *Figures) Refundable(old *Rate, l *Level) int64 {
	still := func(s State) int64 {
		whole, _ := s.Rate.tokens(s.used(s.Rate.time(l.Now)))
		return whole
	}
	receipt, now := f.Receipt(old), old.time(l.Now)
	if now < receipt.From || now >= receipt.Until {
		return 0
	}
	var since Level // the key, had the new limit applied from the draw on
	since.Load(State{}, l.limit, l.Now.Add(min(f.at-now, 0)))
	since.Take(f.Used, 0)
	return min(still(State{Full: f.at + f.Reset, Slack: f.slack, Rate: old}), still(since.State()))
}
