package token

// A State is what a store keeps for a key. The zero State is a full bucket.
type State struct {
	Full  int64 // when the key is full again under Rate, on Rate's clock
	Slack int64 // Full is late by Slack/N of a tick

	// Rate is the rate that the key drains at. Next is set while the key is over
	// a lowered limit's burst, and takes over once the excess has drained.
	Rate, Next *Rate
}

// used returns the tokens in use at t, a time on the clock of s.Rate.
func (s State) used(t int64) span {
	left := s.Full - t
	switch {
	case left <= 0:
		return span{}
	case s.Rate.Tick == 1:
		return span{left, s.Slack}
	}
	return span{(left-1)/s.Rate.Tick + 1, s.Slack}
}

// handover returns how long from now Next takes over, and the state from then on.
func (s State) handover(now Time) (in int64, next State) {
	ticks := -span{0, s.Slack}.over(s.Rate.span(s.Next.Burst, 0)) // that are in use then
	in = s.Full - s.Rate.time(now) - ticks*s.Rate.Tick
	rest := s.Rate.convert(span{ticks, s.Slack}.after(0), s.Next)
	t, into := s.Next.clock(now.Add(in))
	return in, State{Full: t - into + rest.ticks*s.Next.Tick, Slack: rest.slack, Rate: s.Next}
}

// settled returns s with a handover that is due carried out.
func (s State) settled(now Time) State {
	if in, next := s.handover(now); in <= 0 {
		return next
	}
	return s
}

// IsFull reports whether the key has used nothing, so that s need not be kept.
func (s State) IsFull(now Time) bool {
	if s.Next != nil {
		return s.Share(now) == 0
	}
	return s.Full <= s.Rate.time(now)
}

// Share returns the share of its burst that a key has used, plus 1 if it has no
// token left. It is 0 for a full bucket. It serves to rank keys, not to count.
func (s State) Share(now Time) float64 {
	if s.Next != nil {
		if s = s.settled(now); s.Next != nil {
			return 2
		}
	}
	r := s.Rate
	used := s.used(r.time(now))
	share := (float64(used.ticks)*float64(r.N) - float64(used.slack)) * r.perBurst
	if used.over(r.allButOne) > 0 {
		share++
	}
	return share
}

// Move returns s, which was read at from on another clock, as of to on this one.
func (s State) Move(from, to Time) State {
	s.Full += s.Rate.time(to) - s.Rate.time(from)
	return s
}
