package engine

// Decide applies op to steps whose levels a shared store has loaded. Unless op is
// [Op.Together], each step's level must follow from the steps before it.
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

// decideChain charges all of the steps if each has room, now or within its hold.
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

// MarkRefusal follows the checks of a chain in which some step has no room, and reports
// whether that refuses the call. It does not if those steps are shadows.
func MarkRefusal(steps []Step) (refused bool) {
	var refusing *Step
	for i := range steps {
		s := &steps[i]
		shadow := s.Limit.Bucket.Shadow
		if s.Unreached = false; s.Outcome == Refused { // by a part of the chain that was decided on its own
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

// check reports whether s has room, now or within its hold. It sets the step's Wait,
// and its Reason if it has none.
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
	case s.Lock.Wait(s.Level.Now) > 0:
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

// charge takes the tokens of a step that has been checked, as far as the outcome of its call allows.
func (s *Step) charge(refused bool) {
	b := s.Limit.Bucket
	switch {
	case s.Reason != 0:
		if b.Lockout != nil && s.Reason == Exhausted && s.Refuses() && s.Shares <= 1 {
			s.Lock = b.Lockout.Breach(s.Lock, s.Level.Now)
		}
	case refused && (!b.CountRefused || s.Unreached || s.Wait > 0): // nothing is reserved for a call that will not wait
	case s.Wait > 0 && (s.Wait > s.Horizon() || s.Ahead > 0) && !b.Shadow:
		s.Outcome = Queued
	case s.Shares > 1 || b.WarnAt > 0:
		s.Outcome, s.Taken = Charged, s.takeAndWarn(s.Wait)
	default: // the same, without a call that would show in every decision's time
		s.Outcome, s.Taken = Charged, s.Level.Take(s.Cost, s.Wait)
	}
}

// Horizon returns how far ahead s may reserve its tokens.
func (s *Step) Horizon() int64 {
	// Reserving in a later window would use up the tokens that s must leave in this one. And a
	// line of held calls cannot work in shares, or with tokens that do not refill.
	if s.Keep > 0 && s.Limit.Window || s.Shares > 1 || !s.Limit.Refills() {
		return 0
	}
	return s.Limit.Bucket.horizon
}

// share returns the tokens that a queued step will take.
func (s *Step) willTake() int64 {
	level := s.behindQueue()
	return level.Take(s.Cost, s.Wait)
}

// A Backlog holds the tokens that the queued steps of a batch will take from each
// key. The key's level does not show them, yet the batch's later steps come after them.
type Backlog map[ID]int64

// Decide applies op to one step.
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
		s.Lock = nil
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

// Stagger sets the Wait of each refused step of a batch as if all of them were tried
// again in turn, against what the whole batch has left of their keys.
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
			s.Wait = max(s.Wait, 1) // room may have come while the batch was held
		}
	}
}
