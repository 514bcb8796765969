package rule

import (
	"cmp"
	"math"
	"slices"
)

// This file is the rule of a sliding window: each token comes back one period after it was taken.
//
// A key is a list of lots. Its State has the time of the last in Full, the tokens of all in
// Slack, and the others in Lots. So a draw that joins the last lot changes only two numbers.
// A Level has the same in start, used.ticks and lots, and in into the time since its draw.

const (
	// exactUpTo is the largest count at which draws share a lot only if they come at the same instant.
	exactUpTo = 64

	// Above that count a period is cut into slices, and the draws of a slice come back with its last.
	slicesPerPeriod = 50

	// maxSliding is the most tokens that a key records, which is what a table has room for. It is above any count.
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

// loadSliding is the second half of Load.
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

// backAt returns when the first n tokens in use are back. n is from 1 to what is in use.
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

// slidingWait is Wait. A token that is not in use yet is taken when the one a burst before it comes back.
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

// lastLot returns the last lot of a sliding window that has tokens in use, and the number of its lots.
func (l *Level) lastLot() (last Lot, count int64) {
	// No list has more bytes for each token than one of single tokens, so its length gives such a list away.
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

// insert is TakeLot for what is rare: a debt, a changed limit, or use from an outage.
func (l *Level) insert(lot Lot) {
	list := l.AppendLots(make([]Lot, 0, exactUpTo+2))
	at, _ := slices.BinarySearchFunc(list, lot, func(a, b Lot) int { return cmp.Compare(a.Until, b.Until) })
	list = slices.Insert(list, at, lot)

	// The tokens beyond maxSliding are the first to come back, and no call can pass until later ones have.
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

// leastHarmedByJoining returns the index of the lot that is to join the next if list is too long. That
// is the one whose neighbours are closest. Under an exact limit, the lots that hold the latest
// tokens up to its count keep their times.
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

// refundSliding gives back tokens that were to come back at until. After an outage, or a change
// of limit, their lot may have another time. They then come from the lots that are nearest to it.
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
