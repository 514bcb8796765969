package engine

import (
	"github.com/ratelimit/ratelimit/internal/rule"
	"github.com/ratelimit/ratelimit/internal/table"
)

// A Step is one draw of a call, as the engine sees it. The caller fills in the request, a store
// loads the key's state, and the engine writes the result.
type Step struct {
	// The request.
	Limit   *Limit
	Key     string
	Hash    uint64 // from [Engine.Hash]
	Cost    int64
	Keep    int64        // the shed threshold: tokens that must still be left after the draw
	Hold    int64        // how long the step may wait for its tokens
	Receipt rule.Receipt // bounds a Refund; for calls in flight it always holds the claim's number
	Joined  bool         // Key is several parts, as key.Join writes them
	Sheds   bool         // a refusal has the reason Shed
	lasting bool         // its places never lapse, because something is sure to give them back

	// The result.
	Outcome   Outcome
	Reason    Reason // why the key lacks tokens for the draw, whatever the Outcome
	Origin    Origin // where it was decided; for a Refund, the caller sets it to the draw's
	Unreached bool   // an earlier step of the chain refused
	Waited    bool   // the call was held for this step
	Crossed   bool   // its charge took the key up to the bucket's WarnAt
	Undone    bool   // its charge was taken back
	Wait      int64  // the time from the decision until the key has enough tokens
	Taken     int64  // the tokens that the step was charged, and may get back

	// The key's state.
	Level   rule.Level    // the key before the decision, and then after it
	Penalty *rule.Penalty // its lockout and breaches, likewise; nil if it has none
	Ahead   int64         // tokens that queued calls will take first
	Lent    int64         // tokens that Level counts as used, but that servers have only borrowed
	Shares  int64         // if above 1, the number of servers that split the limit; see outageshare.go

	cursor table.Cursor
}

// An Outcome is what a call did with a step.
type Outcome uint8

// The outcomes.
const (
	Read    Outcome = iota // the key was only looked at
	Charged                // the step has its tokens, or has reserved them
	Queued                 // the step will get its tokens in time, but may not reserve them yet
	Refused                // the step refused the call, or would have if its bucket were not a shadow
)

// A Reason says why a key lacks tokens for a draw. It is 0 if the key has enough.
type Reason uint8

// The reasons.
const (
	Exhausted Reason = iota + 1
	Shed
	NeverFits
	LockedOut
)

// An Origin says where a step was decided.
type Origin uint8

// The origins.
const (
	Home     Origin = iota // where the counts are kept: in the shared store, or in memory if there is none
	Fallback               // in memory, because the shared store was down
	Doubted                // likewise, but the store got the call too, and may have charged it
)

// An ID stands for a key of a bucket, within one process.
type ID struct {
	Bucket *Bucket
	Hash   uint64
}

// ID returns the ID of the step's key.
func (s *Step) ID() ID { return ID{s.Limit.Bucket, s.Hash} }

// InFlight reports whether s is for places, which its call must give back.
func (s *Step) InFlight() bool { return s.Limit.Kind == rule.InFlight }

// Lot reports whether s charges a sliding window for tokens that were used earlier, as in an
// outage. If so, it returns them as a lot, which comes back at the time in the step's receipt.
func (s *Step) Lot() (rule.Lot, bool) {
	return rule.Lot{Until: s.Receipt.Until, Tokens: s.Cost}, s.Limit.Kind == rule.Sliding && s.Receipt.Until != 0
}

// Refuses reports whether s refused its call.
func (s *Step) Refuses() bool { return s.Outcome == Refused && !s.Limit.Bucket.Shadow }

// waits reports whether the call must be held for s.
func (s *Step) waits() bool {
	return s.Wait > 0 && (s.Outcome == Charged || s.Outcome == Queued) && !s.Limit.Bucket.Shadow
}

// Request returns a copy of s with only the request filled in.
func (s *Step) Request() Step {
	return Step{
		Limit: s.Limit, Key: s.Key, Hash: s.Hash, Cost: s.Cost, Keep: s.Keep, Hold: s.Hold,
		Receipt: s.Receipt, Joined: s.Joined, Sheds: s.Sheds, lasting: s.lasting,
	}
}

// UntilRoom returns the time until the key has enough tokens for s and is not locked out. The cost
// of s must be above 0.
func (s *Step) UntilRoom() int64 {
	if s.Shares > 1 || s.Penalty != nil {
		return s.untilRoomSlow()
	}
	return s.Level.Wait(s.Cost + s.Keep + s.Ahead - s.Lent)
}

func (s *Step) untilRoomSlow() int64 {
	if s.Shares > 1 {
		return max(s.untilShareHasRoom(), s.Penalty.Wait(s.Level.Now))
	}
	return max(s.Level.Wait(s.Cost+s.Keep+s.Ahead-s.Lent), s.Penalty.Wait(s.Level.Now))
}

// Figures returns the figures of the key as the queued calls ahead of s will leave it. A key that
// is locked out is shown as empty until its lockout ends.
func (s *Step) Figures() (f rule.Figures) {
	if s.Ahead > 0 && !s.InFlight() {
		f.Read(new(s.behindQueue()), s.Taken)
	} else {
		f.Read(&s.Level, s.Taken)
	}
	if s.InFlight() {
		f.SetClaim(s.Receipt.Claim())
	}
	if wait := s.Penalty.Wait(s.Level.Now); wait > 0 && s.Taken == 0 {
		f.Used, f.Reset = max(f.Used, s.Limit.Burst), max(f.UntilFull(), wait)
	}
	return f
}

// behindQueue returns the level that the queued calls ahead of s will leave.
func (s *Step) behindQueue() rule.Level {
	level := s.Level
	s.takeForAllShares(&level, s.Ahead, 0)
	return level
}

// Undo takes the charge of s back from its level, and returns the Refund step that
// does the same in the store.
func (s *Step) Undo() Step {
	refund := s.Request()
	refund.Cost, refund.Origin = s.Taken, s.Origin
	switch {
	case s.InFlight():
	case s.Wait > 0:
		refund.Receipt = rule.Unconditional
	default: // the step did not reserve, so its tokens have begun to refill
		var f rule.Figures
		f.Read(&s.Level, s.Taken)
		refund.Receipt = f.Receipt(&s.Limit.Rate)
	}
	s.Level.Refund(s.timesShares(refund.Cost), refund.Receipt)
	s.Outcome, s.Taken, s.Undone = Read, 0, true
	return refund
}

// Merge combines the steps of a chain that name the same key. The first of them gets the sum of
// their costs, the highest shed threshold and the shortest hold. If such steps bring different
// limits, Merge returns their bucket as ambiguous instead.
func Merge(steps []Step) (merged []Step, ambiguous *Bucket) {
	var index map[ID]int // only for a long chain
	if len(steps) > 8 {
		index = make(map[ID]int, len(steps))
	}
	n := 0
	for i := range steps {
		s, at := &steps[i], 0
		if index != nil {
			var seen bool
			if at, seen = index[s.ID()]; !seen {
				at, index[s.ID()] = n, n
			}
		}
		for at < n && steps[at].ID() != s.ID() {
			at++
		}
		if at == n {
			if n++; at < i {
				steps[at] = *s
			}
			continue
		}
		first := &steps[at]
		if (first.Limit.Drawn || s.Limit.Drawn) && !first.Limit.Owner.Equal(s.Limit.Owner) {
			return nil, s.Limit.Bucket
		}
		first.Cost = min(first.Cost+s.Cost, rule.MaxTokens)
		first.Keep, first.Hold, first.Sheds = max(first.Keep, s.Keep), min(first.Hold, s.Hold), first.Sheds || s.Sheds
	}
	return steps[:n], nil
}
