package rule

import (
	"cmp"
	"math"
	"slices"
)

// This file has the arithmetic for a sliding window, in which each token comes back one period
// after it was taken.
//
// A key is a list of lots. The last lot is kept apart, so that a draw which joins it changes only
// two numbers. The fields of a State and a Level are reused like this:
//
//	                               State   Level
//	when the last lot comes back   Full    start
//	the tokens of all the lots     Slack   used.ticks
//	the lots before the last       Lots    lots
//	the time since the draw                into

const (
	// exactUpTo is the largest count that is tracked exactly: draws share a lot only if they come
	// at the same instant.
	exactUpTo = 64

	// Above that count, a period is cut into this many slices. The draws of one slice share a lot,
	// which comes back when the last of them would.
	slicesPerPeriod = 50

	// maxSliding is the most tokens that a key records. It is what fits in a table's slot, and is
	// above any limit's count.
	maxSliding = 1<<40 - 1
)

// NewSlidingRate returns the rate of count tokens in any span of one period.
func NewSlidingRate(count, period int64) Rate {
	r := NewRate(1, 1, count, false, 1) // so that a span's ticks are its tokens
	r.Kind, r.Period = Sliding, period
	return r
}

// sameLot reports whether tokens that come back at a and at b share a lot. Slices are
// cut on Unix time, so that servers and stores agree on them.
func (l *Level) sameLot(a, b int64) bool {
	if l.limit.Burst <= exactUpTo {
		return a == b
	}
	slice, toUnix := l.limit.Period/slicesPerPeriod, l.Now.Steady-l.Now.Skew-l.Now.Mono
	start := a - floorMod(a+toUnix, slice)
	return start <= b && b < start+slice
}

// loadSliding finishes Load for a sliding window. It drops the lots that have come back.
func (l *Level) loadSliding(s State) {
	if s.Full <= l.Now.Mono {
		return
	}
	l.start, l.used.ticks, l.lots = s.Full, s.Slack, s.Lots
	for !l.lots.IsEmpty() {
		lot, rest := l.lots.cut()
		if lot.Until > l.Now.Mono {
			break
		}
		l.used.ticks, l.lots = l.used.ticks-lot.Tokens, rest
	}
}

// AppendLots appends the lots of a sliding window to list, the earliest first.
func (l *Level) AppendLots(list []Lot) []Lot {
	last := Lot{l.start, l.used.ticks}
	for rest := l.lots; !rest.IsEmpty(); {
		var lot Lot
		lot, rest = rest.cut()
		list, last.Tokens = append(list, lot), last.Tokens-lot.Tokens
	}
	if last.Tokens > 0 {
		list = append(list, last)
	}
	return list
}

// slidingState returns the state that has the lots of list. Those with no tokens are left out.
func slidingState(list []Lot, r *Rate) State {
	s, older, last := State{Rate: r}, make([]byte, 0, 1024), Lot{}
	for _, lot := range list {
		if lot.Tokens == 0 {
			continue
		}
		if last.Tokens > 0 {
			older = last.append(older)
		}
		last, s.Full, s.Slack = lot, lot.Until, s.Slack+lot.Tokens
	}
	s.Lots = lotsOf(older, 0)
	return s
}

func (l *Level) setLots(list []Lot) {
	s := slidingState(list, l.limit)
	l.start, l.used.ticks, l.lots = s.Full, s.Slack, s.Lots
}

// backAt returns when n of the tokens in use will have come back. n is at least 1, and at most the
// tokens in use.
func (l *Level) backAt(n int64) int64 {
	for rest := l.lots; !rest.IsEmpty(); {
		var lot Lot
		if lot, rest = rest.cut(); lot.Tokens >= n {
			return lot.Until
		}
		n -= lot.Tokens
	}
	return l.start
}

// slidingWait is Wait for a sliding window. For more tokens than the burst, each further burst of
// them waits one more period.
func (l *Level) slidingWait(tokens int64) int64 {
	r := l.limit
	needed := l.used.ticks + tokens - r.Burst // tokens that must come back
	if needed <= 0 {
		return 0
	}
	var wait int64
	if tokens > r.Burst {
		rounds := (tokens - 1) / r.Burst
		needed, wait = needed-rounds*r.Burst, min(rounds, maxDebt/r.Period)*r.Period
	}
	if needed > 0 {
		wait += l.backAt(needed) - l.Now.Mono
	}
	return wait + l.Now.Lag
}

// TakeLot adds a lot to a sliding window.
func (l *Level) TakeLot(lot Lot) {
	switch total := l.used.ticks + lot.Tokens; {
	case lot.Tokens == 0 || lot.Until <= l.Now.Mono:
	case total > maxSliding:
		l.insert(lot)
	case l.used.ticks == 0:
		l.start, l.used.ticks = lot.Until, total
	case lot.Until >= l.start && l.sameLot(lot.Until, l.start):
		l.start, l.used.ticks = lot.Until, total
	default:
		last, count := l.lastLot()
		if lot.Until < last.Until || count > exactUpTo {
			l.insert(lot)
			return
		}
		l.start, l.used.ticks, l.lots = lot.Until, total, l.lots.with(last)
	}
}

// lastLot returns the last lot and the number of lots. The window must have tokens in use.
func (l *Level) lastLot() (last Lot, count int64) {
	// A shortcut for the usual case. The list has this size only if every lot is a single token.
	if int64(l.lots.size()) == minLotSize*(l.used.ticks-1) {
		return Lot{l.start, 1}, l.used.ticks
	}
	last, count = Lot{l.start, l.used.ticks}, 1
	for rest := l.lots; !rest.IsEmpty(); count++ {
		var older Lot
		older, rest = rest.cut()
		last.Tokens -= older.Tokens
	}
	return last, count
}

// insert is the slow path of TakeLot, for a debt, a changed limit, or tokens used in an outage. It
// merges lots as needed to keep the list short.
func (l *Level) insert(lot Lot) {
	list := l.AppendLots(make([]Lot, 0, exactUpTo+2))
	at, _ := slices.BinarySearchFunc(list, lot, func(a, b Lot) int { return cmp.Compare(a.Until, b.Until) })
	list = slices.Insert(list, at, lot)

	// Drop the earliest tokens beyond maxSliding. That lets no call pass sooner, because later
	// tokens must come back first anyway.
	for i, excess := 0, l.used.ticks+lot.Tokens-maxSliding; excess > 0; i++ {
		dropped := min(excess, list[i].Tokens)
		list[i].Tokens, excess = list[i].Tokens-dropped, excess-dropped
	}

	joins := l.leastHarmedByJoining(list)
	for i := range list[1:] {
		if l.sameLot(list[i].Until, list[i+1].Until) || i == joins && len(list) > exactUpTo+1 {
			list[i].Tokens, list[i+1].Tokens = 0, list[i].Tokens+list[i+1].Tokens
		}
	}
	l.setLots(list)
}

// leastHarmedByJoining returns the index of the lot to merge into the next one if list is too long.
// It picks the lot whose neighbours are closest in time. Under a limit that is tracked exactly, it
// spares the lots that hold the latest count of tokens.
func (l *Level) leastHarmedByJoining(list []Lot) (index int) {
	loose := len(list) - 1
	for kept := int64(0); l.limit.Burst <= exactUpTo && loose > 0 && kept < l.limit.Burst; loose-- {
		kept += list[loose].Tokens
	}
	for i, least := 1, int64(math.MaxInt64); i < loose; i++ {
		if gap := list[i+1].Until - list[i-1].Until; gap < least {
			index, least = i, gap
		}
	}
	return index
}

// refundSliding gives back tokens that were due back at until. After an outage or a change of limit
// there may be no lot with that time, so it takes them from the nearest lots.
func (l *Level) refundSliding(tokens, until int64) {
	list := l.AppendLots(make([]Lot, 0, exactUpTo+2))
	distance := func(lot Lot) int64 {
		if until = min(until, l.start); l.sameLot(lot.Until, until) {
			return 0
		}
		return max(lot.Until-until, until-lot.Until)
	}
	for tokens = min(tokens, l.used.ticks); tokens > 0; {
		var nearest *Lot
		for i := range list {
			if lot := &list[i]; lot.Tokens > 0 && (nearest == nil || distance(*lot) < distance(*nearest)) {
				nearest = lot
			}
		}
		back := min(tokens, nearest.Tokens)
		nearest.Tokens, tokens = nearest.Tokens-back, tokens-back
	}
	l.setLots(list)
}

// shiftSliding is Shift for a sliding window.
func (s State) shiftSliding(d int64) State {
	shifted := make([]byte, 0, 1024)
	for !s.Lots.IsEmpty() {
		var lot Lot
		lot, s.Lots = s.Lots.cut()
		shifted = Lot{lot.Until + d, lot.Tokens}.append(shifted)
	}
	s.Full, s.Lots = s.Full+d, lotsOf(shifted, 0)
	return s
}
