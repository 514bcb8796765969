package rule

import "bytes"

// A State is what a store keeps for a key. The zero State is a key that has used nothing.
type State struct {
	Full  int64 // when all of the key's tokens are back, on Rate's clock
	Slack int64 // Full was rounded up by Slack/N of a tick

	// Rate is the rate at which the tokens come back. Next is set only while the key has more in
	// use than the burst of a limit that was lowered. The excess comes back at the old Rate, and
	// then Next takes over. That moment is the handover.
	Rate, Next *Rate

	// Lots are tokens that come back at times of their own, in a sliding window or under a calendar.
	Lots Lots
}

// Equal reports whether s and o are the same state. Unlike ==, it compares lots by their contents.
func (s State) Equal(o State) bool {
	same := bytes.Equal(s.Lots.bytes(), o.Lots.bytes())
	s.Lots = o.Lots
	return same && s == o
}

// Limit returns the last limit that s was counted under, or nil for the zero State.
func (s State) Limit() *Rate {
	if s.Next != nil {
		return s.Next
	}
	return s.Rate
}

// used returns the tokens in use at t, a time on the clock of s.Rate.
func (s State) used(t int64) span { return s.Rate.used(s.Full-t, s.Slack) }

// used returns the tokens in use for a key that will be full after fullIn.
func (r *Rate) used(fullIn, slack int64) span {
	if fullIn <= 0 {
		return span{}
	}
	if r.Tick > 1 {
		fullIn = (fullIn-1)/r.Tick + 1
	}
	return span{fullIn, slack}
}

// handover returns the time until Next takes over, and the state from then on.
func (s State) handover(now Time) (in int64, next State) {
	ticks := -span{0, s.Slack}.over(s.Rate.span(s.Next.Burst, 0)) // still in use at the handover
	in = s.Full - s.Rate.time(now) - ticks*s.Rate.Tick
	rest := s.Rate.convert(span{ticks, s.Slack}.after(0), s.Next)
	t, into := s.Next.clock(new(now.Add(in)))
	return in, State{Full: t - into + rest.ticks*s.Next.Tick, Slack: rest.slack, Rate: s.Next}
}

// current returns s after its handover if that is due, and otherwise s itself.
func (s State) current(now Time) State {
	if in, next := s.handover(now); in <= 0 {
		return next
	}
	return s
}

// IsFull reports whether all of the key's tokens are back, so that s need not be kept.
func (s State) IsFull(now Time) bool {
	if s.Next != nil || !s.Lots.IsEmpty() {
		return s.UsedFraction(now) == 0
	}
	return s.Full <= s.Rate.time(now)
}

// UsedFraction returns the fraction of its burst that a key has in use, plus 1 if it has no token
// left. It is approximate, and serves only to choose which keys to forget.
func (s State) UsedFraction(now Time) float64 {
	if s.Next != nil {
		if s = s.current(now); s.Next != nil {
			return 2
		}
	}
	r, t := s.Rate, s.Rate.time(now)
	used := s.used(t)
	switch r.Kind {
	case ByCalendar:
		if !s.Lots.IsEmpty() {
			used = r.add(used, r.span(s.carried(t).Tokens, 0))
		}
	case Sliding:
		var l Level
		l.Load(s, r, now)
		used = l.used
	case penalty: // keys that are locked out now are forgotten last
		if s.Full-r.Period > t {
			return 2
		}
		return float64(max(s.Full-t, 0)) / float64(2*r.Period)
	default:
	}
	fraction := (float64(used.ticks)*float64(r.N) - float64(used.slack)) * r.perBurst
	if used.over(r.allButOne) > 0 {
		fraction++
	}
	return fraction
}

// Shift returns s on a clock whose Mono is ahead by d. It leaves fixed windows as they are, because
// they do not run on Mono.
func (s State) Shift(d int64) State {
	switch r := s.Rate; {
	case r.Kind == Sliding:
		return s.shiftSliding(d)
	case r.Kind == Even && !r.Window:
		s.Full += d
	}
	return s
}
