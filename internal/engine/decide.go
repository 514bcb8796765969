package engine

// Decide applies op to steps whose levels the caller has loaded. It changes only the steps, and the
// caller saves them.
//
// If op is not [Op.Together], a key may occur twice, and the later step's level must then already
// show the earlier step. A caller that cannot ensure that uses [Backlog.Decide] for each step.
func Decide(op Op, steps []Step) {
	if op.Together() {
		decideChain(op, steps)
		return
	}
	var queued Backlog
	for i := range steps {
		queued.Decide(op, steps[i:i+1])
	}
}

// decideChain first checks every step, and then charges them all if each has enough tokens, either
// now or within the time that it may be held.
func decideChain(op Op, steps []Step) {
	short := false
	for i := range steps {
		if !steps[i].check() {
			short = true
		}
	}
	refused := short && MarkRefusal(steps)
	if op == Peek {
		return
	}
	for i := range steps {
		steps[i].charge(refused)
	}
}

// MarkRefusal finds the step that refuses a chain whose steps have been checked, and marks the
// steps after it as unreached. It reports whether the call is refused, which it is not if only
// shadow buckets lack tokens.
func MarkRefusal(steps []Step) (refused bool) {
	var refusing *Step
	for i := range steps {
		s := &steps[i]
		shadow := s.Limit.Bucket.Shadow
		if s.Unreached = false; s.Outcome == Refused { // left over from deciding the chain in pieces
			s.Outcome = Read
		}
		switch {
		case refusing == nil && s.Reason != 0:
			if s.Outcome = Refused; !shadow {
				refusing = s
			}
		case refusing == nil:
		case s.Reason == NeverFits && refusing.Reason != NeverFits && !shadow:
			// Waiting cannot help this call, so the cause to report is this step's.
			refusing.Outcome, s.Outcome, refusing = Read, Refused, s
		default:
			s.Unreached = true
		}
	}
	return refusing != nil
}

// check reports whether s has enough tokens, either now or within the time that it may be held. It
// sets s.Wait, and if the result is false also s.Reason.
func (s *Step) check() bool {
	switch {
	case s.Cost == 0:
		return true
	case s.Cost+s.Keep > s.Limit.Burst:
		s.Reason = NeverFits
		return false
	}
	if s.Wait = s.UntilRoom(); s.Wait == 0 {
		return true
	}
	switch {
	case s.Penalty.Wait(s.Level.Now) > 0:
		s.Reason = LockedOut
	case s.Wait <= s.Hold || s.Hold > 0 && s.InFlight(): // a place may come free at any time
		return true
	case s.Sheds:
		s.Reason = Shed
	default:
		s.Reason = Exhausted
	}
	return false
}

// charge takes the tokens of a step that has been checked. refused says whether the call as a whole
// is refused, in which case only a bucket that counts refused calls is charged. A step that may not
// reserve its tokens yet is marked as Queued instead.
func (s *Step) charge(refused bool) {
	b := s.Limit.Bucket
	switch {
	case s.Reason != 0:
		if b.Lockout != nil && s.Reason == Exhausted && s.Refuses() && s.Shares <= 1 {
			s.Penalty = b.Lockout.Breach(s.Penalty, s.Level.Now)
		}
	case refused && (!b.CountRefused || s.Unreached || s.Wait > 0): // nothing is reserved for a call that will not wait
	case s.Wait > 0 && (s.Wait > s.Horizon() || s.Ahead > 0) && !b.Shadow:
		s.Outcome = Queued
	case s.Shares > 1 || b.WarnAt > 0:
		s.Outcome, s.Taken = Charged, s.takeAndWarn(s.Wait)
	default: // the same as above, written out to save a function call on the common path
		s.Outcome, s.Taken = Charged, s.Level.Take(s.Cost, s.Wait)
	}
}

// Horizon returns how far ahead s may reserve its tokens. A step with a longer wait is queued.
func (s *Step) Horizon() int64 {
	// A step that must leave tokens in this window cannot reserve in a later one, because that
	// would use up the rest of this one. Nor can a line work out turns for a share of a key, or for
	// tokens that do not refill.
	if s.Keep > 0 && s.Limit.Window || s.Shares > 1 || !s.Limit.Refills() {
		return 0
	}
	return s.Limit.Bucket.horizon
}

// willTake returns how many tokens a queued step will be charged when its turn comes.
func (s *Step) willTake() int64 {
	level := s.behindQueue()
	return level.Take(s.Cost, s.Wait)
}

// A Backlog is for deciding the steps of a batch one by one. It records, by key, the tokens that
// earlier steps were queued for. The key's level does not show those tokens, but later steps must
// wait behind them. The zero Backlog is ready to use.
type Backlog map[ID]int64

// Decide applies op to step, which is a slice of one, and adds it to the backlog if it is queued.
func (b *Backlog) Decide(op Op, step []Step) {
	switch s := &step[0]; op {
	case Charge:
		if lot, ok := s.Lot(); ok {
			s.Level.TakeLot(lot)
		} else {
			s.takeAndWarn(0)
		}
	case Refund:
		s.Level.Refund(s.timesShares(s.Cost), s.Receipt)
	case Reset:
		s.Level.Clear()
		s.Penalty = nil
		s.takeForAllShares(&s.Level, s.Cost, 0)
	default:
		if *b != nil {
			s.Ahead += (*b)[s.ID()]
		}
		if decideChain(Take, step); s.Outcome == Queued {
			if *b == nil {
				*b = Backlog{}
			}
			(*b)[s.ID()] += s.willTake()
		}
	}
}

// Stagger spreads out the retries of a batch. It sets the Wait of each refused step as if the
// refused steps were retried in order, starting from the level that the whole batch left its key
// at.
func Stagger(steps []Step) {
	var left map[ID]*Step // a copy of the last step on each key that has a refusal
	for i := range steps {
		if s := &steps[i]; s.Refuses() || left[s.ID()] != nil {
			if left == nil {
				left = map[ID]*Step{}
			}
			if left[s.ID()] == nil {
				left[s.ID()] = new(Step)
			}
			*left[s.ID()] = *s
		}
	}
	for i := range steps {
		if s := &steps[i]; s.Refuses() && s.Reason != NeverFits {
			retry := left[s.ID()]
			if retry.Limit == s.Limit && !s.InFlight() {
				retry.Cost, retry.Keep = s.Cost, s.Keep
				s.Wait = retry.UntilRoom()
				retry.takeForAllShares(&retry.Level, s.Cost, s.Wait)
			}
			s.Wait = max(s.Wait, 1) // never 0, though tokens may have come back while the batch was held
		}
	}
}
