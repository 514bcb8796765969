package rule

// This file has the arithmetic for lockouts. A key's penalty is stored apart from its count.

// A Lockout says for how long a key is locked out: for First after one breach, and twice as long
// after each further breach, up to Longest. A breach is a call that is refused because the key has
// run out. Make a Lockout with [NewLockout].
type Lockout struct {
	First, Longest int64
	rate           Rate // marks the states that hold its penalties
}

// NewLockout returns the lockout of those durations.
func NewLockout(first, longest int64) *Lockout {
	return &Lockout{first, longest, Rate{Kind: penalty, Period: longest}}
}

// A Penalty records a key's breaches, and when its last lockout ends. It is nil for a key with no
// breaches. A Penalty does not change once made.
type Penalty struct {
	Until    int64 // when the last lockout ends, on the Mono clock
	Breaches int64
	Fresh    bool // the current call made the last breach, so the penalty must be saved
}

// maxBreaches is enough to double any First up to any Longest.
const maxBreaches = 63

// Wait returns how long the key stays locked out, or 0.
func (k *Penalty) Wait(now Time) int64 {
	if k == nil || k.Until <= now.Mono {
		return 0
	}
	return k.Until - now.Mono + now.Lag
}

// IsFresh reports whether the current call has locked the key out.
func (k *Penalty) IsFresh() bool { return k != nil && k.Fresh }

// Shift returns k on a clock whose Mono is ahead by d.
func (k *Penalty) Shift(d int64) *Penalty {
	if k == nil {
		return nil
	}
	return &Penalty{k.Until + d, k.Breaches, k.Fresh}
}

// Stricter combines two penalties into one with the later end and the higher count of breaches.
func (k *Penalty) Stricter(other *Penalty) *Penalty {
	switch {
	case k == nil:
		return other
	case other == nil:
		return k
	}
	return &Penalty{Until: max(k.Until, other.Until), Breaches: max(k.Breaches, other.Breaches)}
}

// Breach returns the penalty after one more breach, for a key that is not locked out now.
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

// State returns k in the form that a table stores. The state becomes full, and so may be dropped,
// when the breaches are forgotten, which is Longest after the lockout ends.
func (o *Lockout) State(k *Penalty) State {
	if k == nil {
		return State{Rate: &o.rate}
	}
	return State{Full: k.Until + o.Longest, Slack: k.Breaches, Rate: &o.rate}
}

// Penalty is the inverse of State. It returns nil if the breaches are forgotten by now.
func (o *Lockout) Penalty(s State, now Time) *Penalty {
	if s.Slack == 0 || s.Full <= now.Mono {
		return nil
	}
	return &Penalty{Until: s.Full - o.Longest, Breaches: s.Slack}
}
