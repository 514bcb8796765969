package engine

import (
	"github.com/ratelimit/ratelimit/internal/rule"
	"github.com/ratelimit/ratelimit/internal/table"
)

// A Step is one key's part in a call.
type Step struct {
	// What the caller asks for.
	Limit   *Limit
	Key     string
	Hash    uint64 // from [Engine.Hash]
	Cost    int64
	Keep    int64        // tokens that must still be left after the draw
	Hold    int64        // how long the step may wait for room
	Receipt rule.Receipt // for Refund; a step in flight has one from the start, with its claim
	Joined  bool         // Key is several parts, as key.Join writes them
	Sheds   bool         // a refusal has the reason Shed
	lasting bool         // its places do not lapse, because something is sure to give them back

	// What the call came to.
	Outcome   Outcome
	Reason    Reason // why the key has no room for the draw, whatever the Outcome
	Origin    Origin // for a Refund it is given, and is that of the draw
	Unreached bool   // an earlier step of the chain refused
	Waited    bool   // the call was held for this step
	Crossed   bool   // its charge took the key up to the bucket's WarnAt
	Undone    bool   // its charge was taken back
	Wait      int64  // from the decision until the key has room
	Taken     int64  // the tokens that the step was charged, and may get back

	// What the step is decided on.
	Level  rule.Level    // the key before the decision, and then after it
	Lock   *rule.Penalty // likewise
	Ahead  int64         // tokens that calls in this server's queue for the key will take first
	Lent   int64         // tokens that Level counts as used, though servers may hold them unspent
	Shares int64         // if above 1, the step may use only one of that many shares of the key; see shares.go

	cursor table.Cursor
}

// An Outcome is what a call did with a step.
type Outcome uint8

// The outcomes.
const (
	Read    Outcome = iota // the key was only looked at
	Charged                // the step has its tokens, or has reserved them
	Queued                 // the step will have room in time, but too far ahead to reserve it
	Refused                // the step refused the call, or would have if its bucket were no shadow
)

// A Reason says why a key has no room for a draw. It is 0 if the key has room.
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
	Home     Origin = iota // where the counts are kept
	Fallback               // in memory, because the shared store was down
	Doubted                // likewise, but the store may have decided it too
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

// Lot reports whether s charges a sliding window for earlier use, such as that of an outage.
// Its receipt then says when those tokens come back.
func (s *Step) Lot() (rule.Lot, bool) {
	return rule.Lot{Until: s.Receipt.Until, Tokens: s.Cost}, s.Limit.Kind == rule.Sliding && s.Receipt.Until != 0
}

// Refuses reports whether s refused its call.
func (s *Step) Refuses() bool { return s.Outcome == Refused && !s.Limit.Bucket.Shadow }

// waits reports whether the call must be held for s.
func (s *Step) waits() bool {
	return s.Wait > 0 && (s.Outcome == Charged || s.Outcome == Queued) && !s.Limit.Bucket.Shadow
}

// Request returns what s asks for, without its results.
func (s *Step) Request() Step {
	return Step{
		Limit: s.Limit, Key: s.Key, Hash: s.Hash, Cost: s.Cost, Keep: s.Keep, Hold: s.Hold,
		Receipt: s.Receipt, Joined: s.Joined, Sheds: s.Sheds, lasting: s.lasting,
	}
}

// UntilRoom returns the time until the key has room for the draw, whose cost is above 0, and is not locked.
func (s *Step) UntilRoom() int64 {
	if s.Shares > 1 || s.Lock != nil {
		return s.untilRoomSlow()
	}
	return s.Level.Wait(s.Cost + s.Keep + s.Ahead - s.Lent)
}

func (s *Step) untilRoomSlow() int64 {
	if s.Shares > 1 {
		return max(s.untilShareHasRoom(), s.Lock.Wait(s.Level.Now))
	}
	return max(s.Level.Wait(s.Cost+s.Keep+s.Ahead-s.Lent), s.Lock.Wait(s.Level.Now))
}

// Figures returns the figures of the key, as the calls ahead of s will leave it. A key
// that is locked has no tokens left for as long.
func (s *Step) Figures() (f rule.Figures) {
	if s.Ahead > 0 && !s.InFlight() {
		f.Read(new(s.behindQueue()), s.Taken)
	} else {
		f.Read(&s.Level, s.Taken)
	}
	if s.InFlight() {
		f.SetClaim(s.Receipt.Claim())
	}
	if wait := s.Lock.Wait(s.Level.Now); wait > 0 && s.Taken == 0 {
		f.Used, f.Reset = max(f.Used, s.Limit.Burst), max(f.UntilFull(), wait)
	}
	return f
}

// behindQueue returns the level that the calls ahead of s will leave.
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
	default: // the tokens were there, so they have begun to come back
		var f rule.Figures
		f.Read(&s.Level, s.Taken)
		refund.Receipt = f.Receipt(&s.Limit.Rate)
	}
	s.Level.Refund(s.timesShares(refund.Cost), refund.Receipt)
	s.Outcome, s.Taken, s.Undone = Read, 0, true
	return refund
}

// Merge merges the steps of a chain that name the same key into the first of them, which
// gets the sum of their costs and the stricter of their other terms. If the draws of such steps
// disagree on the limit, it returns their bucket instead.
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
