package rule

// This file is the rule of lockouts. A key's lock is kept apart from its count.

// A Lockout says for how long a key is locked: First after one breach, and twice as long
// after each further one, up to Longest. Make one with [NewLockout].
type Lockout struct {
	First, Longest int64
	rate           Rate // that its states refer to
}

// NewLockout returns the lockout of those durations.
func NewLockout(first, longest int64) *Lockout {
	return &Lockout{first, longest, Rate{Kind: penalty, Period: longest}}
}

// A Lock is what is remembered of a key's breaches. A key with none has a nil *Lock.
// A Lock does not change once made.
type Penalty struct {
	Until    int64 // when the last lockout ends, on Mono
	Breaches int64
	Fresh    bool // the call at hand has made the last breach
}

// maxBreaches is enough to double any First up to any Longest.
const maxBreaches = 63

// Wait returns how long the key stays locked, or 0.
func (k *Penalty) Wait(now Time) int64 {
	if k == nil || k.Until <= now.Mono {
		return 0
	}
	return k.Until - now.Mono + now.Lag
}

// IsFresh reports whether the call at hand has locked the key.
func (k *Penalty) IsFresh() bool { return k != nil && k.Fresh }

// Shift returns k on a clock whose Mono is ahead by d.
func (k *Penalty) Shift(d int64) *Penalty {
	if k == nil {
		return nil
	}
	return &Penalty{k.Until + d, k.Breaches, k.Fresh}
}

// Stricter returns the lock that ends last of k and other, with the most breaches of the two.
func (k *Penalty) Stricter(other *Penalty) *Penalty {
	switch {
	case k == nil:
		return other
	case other == nil:
		return k
	}
	return &Penalty{Until: max(k.Until, other.Until), Breaches: max(k.Breaches, other.Breaches)}
}

// Breach returns the lock of a key that was not locked, after one more breach.
func (o *Lockout) Breach(before *Penalty, now Time) *Penalty {
	var breaches int64
	if before != nil {
		breaches = min(before.Breaches, maxBreaches-1)
	}
	lasts := o.Longest
	if o.First <= o.Longest>>breaches {
		lasts = o.First << breaches
	}
	return &Penalty{Until: now.Mono + lasts, Breaches: breaches + 1, Fresh: true}
}

// State returns k as a table keeps it. It is full when its breaches are forgotten.
func (o *Lockout) State(k *Penalty) State {
	if k == nil {
		return State{Rate: &o.rate}
	}
	return State{Full: k.Until + o.Longest, Slack: k.Breaches, Rate: &o.rate}
}

// Lock is the inverse of State. It returns nil if the breaches are forgotten by now.
func (o *Lockout) Penalty(s State, now Time) *Penalty {
	if s.Slack == 0 || s.Full <= now.Mono {
		return nil
	}
	return &Penalty{Until: s.Full - o.Longest, Breaches: s.Slack}
}
