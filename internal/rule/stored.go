package rule

import (
	"encoding/binary"
	"math"
	"time"
)

// This file encodes a count for a shared store, in format v1. See docs/internals/stored-format.md.

// Micro is the smallest unit of time in a shared store.
const Micro = int64(time.Microsecond)

// The sizes of the parts of a stored value, in bytes.
const (
	PlainSize = 56 // a state and its rate, which every value starts with
	LoansSize = 24 // what follows if the key has loans
	rateSize  = 32
)

// A Record is a key as a shared store holds it.
type Record struct {
	State State // the zero State if the store holds nothing valid
	Loans Loans

	// Now is the time to decide this key at. While the store's clock is behind the key's last
	// write, it stays at the time of that write.
	Now Time

	// Stale says that the record must be written even if the call changes nothing, because the
	// clock has stepped far back and State has been moved to match.
	Stale bool
}

// StoreTime returns the time of a store whose clock shows the given Unix time.
func StoreTime(clock int64) Time { return Time{Mono: clock, Steady: clock} }

// allowForClockJump handles a value whose time of writing is ahead of the store's clock. Up to
// MaxLag, it stops r.Now at that time. Beyond that it marks r as stale, and returns how far the
// caller must move the value's times back.
func (r *Record) allowForClockJump(written int64) (back int64) {
	if back = written - r.Now.Mono; back > MaxLag {
		r.Stale = true
		return back
	}
	if back > 0 {
		r.Now = Time{Mono: written, Steady: written, Lag: back}
	}
	return 0
}

// Decode reads a stored value when the store's clock shows the given Unix time. An invalid value
// counts as none. If a stored rate equals limit, the state gets the pointer limit.WithoutCalendar(), so that
// callers can compare rates with ==.
func Decode(value []byte, limit *Rate, clock int64) Record {
	if limit.Kind == Sliding {
		return decodeSliding(value, limit, clock)
	}
	none := Record{Now: StoreTime(clock)}
	extra := len(value) - PlainSize
	if extra != 0 && extra != LoansSize && extra != rateSize && extra != LoansSize+rateSize {
		return none
	}
	r, d := none, decoder{value, true}
	full, slack, written := d.whole(0, 9e15)*Micro, d.whole(0, 1e12), d.whole(0, 9e15)*Micro
	r.State = State{Full: full, Slack: slack, Rate: d.rate(limit)}
	if extra%rateSize == LoansSize {
		r.Loans = Loans{d.whole(0, 9e9), d.whole(0, MaxTokens), d.whole(0, MaxTokens)}
	}
	if extra >= rateSize {
		r.State.Next = d.rate(limit)
	}
	if !d.ok || slack >= r.State.Rate.N || full-max(written, clock) > (r.State.Rate.deepest+1)*r.State.Rate.Tick {
		return none
	}
	if back := r.allowForClockJump(written); r.State.Rate.Kind == Even {
		r.State.Full -= back
	} else if lot := r.Loans; lot.Second*second > written { // see Encode
		r.State.Lots, r.Loans = Lots{}.with(Lot{(lot.Second-1)*second + min(lot.Before, 1e6)*Micro, lot.Lent}), Loans{}
	}
	return r
}

type decoder struct {
	rest []byte
	ok   bool
}

// whole reads a whole number from least to most.
func (d *decoder) whole(least, most float64) int64 {
	f := math.Float64frombits(binary.LittleEndian.Uint64(d.rest))
	if d.rest = d.rest[8:]; f >= least && f <= most && f == math.Trunc(f) {
		return int64(f)
	}
	d.ok = false
	return int64(least)
}

func (d *decoder) rate(limit *Rate) *Rate {
	const longest = 366 * 24 * 3600 * 1e6 // period, in microseconds
	n, ticks, tick, burst := d.whole(1, 1e12), d.whole(1, longest), d.whole(1, longest), d.whole(1, 1e12)
	if n == limit.N && ticks == limit.D && tick*Micro == limit.Tick && burst == limit.Burst {
		return limit.WithoutCalendar()
	}
	if d.ok = d.ok && min(ticks, tick) == 1; !d.ok {
		return limit
	}
	for _, period := range [...]int64{Day, Week, Month} {
		if tick*Micro == calendarTick(period) {
			return new(NewCalendarRate(n, period, burst))
		}
	}
	return new(NewRate(n, ticks*tick*Micro, burst, tick > 1, Micro))
}

// Encode returns the value to store for l, and how long to keep it: until a second after
// all of its tokens are back, or a little longer.
func Encode(l *Level, loans Loans) ([]byte, time.Duration) {
	life := keepFor(l.Wait(l.limit.Burst))
	if l.limit.Kind == Sliding {
		return encodeSliding(l), life
	}
	s := l.State()
	b := s.Rate.Append(AppendNumbers(make([]byte, 0, PlainSize), s.Full/Micro, s.Slack, l.Now.Mono/Micro))
	if lot := s.Lots.first(); lot.Tokens > 0 { // store a carried lot in the fields of the loans; a second in the future tells the two apart
		loans = Loans{Second: lot.Until/second + 1, Lent: lot.Tokens, Before: lot.Until % second / Micro}
	}
	if loans.Open() > 0 {
		b = AppendNumbers(b, loans.Second, loans.Lent, loans.Before)
	}
	if s.Next != nil {
		b = s.Next.Append(b)
	}
	return b, life
}

// keepFor returns how long to keep a value that matters for d nanoseconds.
func keepFor(d int64) time.Duration {
	return (time.Duration(d) + 2*time.Second - 1).Truncate(time.Second)
}

// Append appends r in the stored format.
func (r *Rate) Append(b []byte) []byte { return AppendNumbers(b, r.N, r.D, r.Tick/Micro, r.Burst) }

// AppendSpan appends the microseconds that tokens take to come back, and their slack. With these
// two numbers Redis's script can add and compare tokens without knowing the rate's arithmetic.
func (r *Rate) AppendSpan(b []byte, tokens int64) []byte {
	s := r.span(tokens, 0)
	return AppendNumbers(b, s.ticks*r.Tick/Micro, s.slack)
}

// AppendNumbers appends whole numbers as little-endian doubles, which is what Lua can read.
func AppendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(float64(n)))
	}
	return b
}

// Number returns the first number in b, as [AppendNumbers] wrote it.
func Number(b []byte) int64 { return int64(math.Float64frombits(binary.LittleEndian.Uint64(b))) }

// Loans counts the tokens that servers have borrowed from a key and may not have spent yet. Lent
// were borrowed during the Unix second Second, and Before during the second before it. Older loans
// are no longer counted.
type Loans struct{ Second, Lent, Before int64 }

// Open returns how many tokens are on loan.
func (l Loans) Open() int64 { return l.Lent + l.Before }

// At returns l at the given Unix time, without the loans that are too old by then.
func (l Loans) At(now int64) Loans {
	switch now /= second; now {
	case l.Second:
		return l
	case l.Second + 1:
		return Loans{Second: now, Before: l.Lent}
	default:
		return Loans{Second: now}
	}
}

// Remove takes out a loan that was made at the given Unix time, if it is still counted.
func (l *Loans) Remove(madeAt, tokens int64) {
	switch madeAt / second {
	case l.Second:
		l.Lent = max(l.Lent-tokens, 0)
	case l.Second - 1:
		l.Before = max(l.Before-tokens, 0)
	}
}
