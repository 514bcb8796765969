package redisstore

import (
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/token"
)

// Calls to take.lua and its replies are little-endian, with each number a double:
//
//	call   for each step:
//	       op (byte), flags (byte), steps after it (uint16), n, d, tick, burst, cost, reserve, hold
//	       if batched: the loan to settle (made at, tokens, unspent), want, pool, keep
//	       if a refund: taken at, and the full time and slack that the draw left
//	reply  for each step reached:
//	       marks (byte), now, full, slack
//	       if markMore: lag, lent, loan
//	       if markOld: n, d, tick, burst of the rate that an excess drains at

const micro = int64(time.Microsecond)

const (
	flagCountRefused = 1 << iota
	flagShadow
	flagBatched
)

const (
	markRoom = 1 << iota
	markMore
	markOld
)

// A step is a store.Step on its way to Redis and back.
type step struct {
	*store.Step
	name string

	settle     loan  // to give back
	want, keep int64 // to borrow, and what must then be left

	reached, room bool
	borrowed      int64
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(float64(n)))
	}
	return b
}

func encode(op store.Op, steps []step) request {
	names := make([]string, len(steps))
	b := make([]byte, 0, 60*len(steps))
	for i := range steps {
		s, r := &steps[i], steps[i].Rate
		names[i] = s.name
		var flags byte
		if s.CountRefused {
			flags |= flagCountRefused
		}
		if s.Shadow {
			flags |= flagShadow
		}
		if s.Batched {
			flags |= flagBatched
		}
		b = binary.LittleEndian.AppendUint16(append(b, byte(op), flags), uint16(len(steps)-1-i))
		b = appendNumbers(b, r.N, r.D, r.Tick/micro, r.Burst, s.Cost, s.Reserve, s.Hold/micro)
		if s.Batched {
			b = appendNumbers(b, s.settle.madeAt/micro, s.settle.tokens, s.settle.unspent, s.want, pool(r), s.keep)
		}
		if op == store.Refund {
			left := token.State{Full: math.MaxInt64}
			if s.Left != nil {
				left = *s.Left
			}
			b = appendNumbers(b, s.TakenAt/micro, left.Full/micro, left.Slack)
		}
	}
	return request{names, b}
}

var errReply = errors.New("redisstore: the script's reply is cut short")

// decode fills in the results of the steps that the script reached.
func decode(op store.Op, reply string, steps []step) error {
	short := reply == ""
	number := func() int64 {
		if short = short || len(reply) < 8; short {
			return 1
		}
		n := math.Float64frombits(binary.LittleEndian.Uint64([]byte(reply[:8])))
		reply = reply[8:]
		return int64(n)
	}
	for i := 0; i < len(steps) && reply != ""; i++ {
		s, marks := &steps[i], reply[0]
		reply = reply[1:]
		now := number() * micro
		s.reached, s.room, s.Now = true, marks&markRoom != 0, token.Time{Mono: now, Steady: now}
		s.Found = token.State{Full: number() * micro, Slack: number(), Rate: s.Rate}
		if marks&markMore != 0 {
			s.Now.Lag, s.Lent, s.borrowed = number()*micro, number(), number()
		}
		if marks&markOld != 0 {
			n, d, tick, burst := number(), number(), number(), number()
			old := token.NewRate(n, d*tick*micro, burst, tick > 1, micro)
			s.Found.Rate, s.Found.Next = &old, s.Rate
		}
		if op == store.Take && s.refuses() {
			for j := range steps[:i] { // a loan is undone with its charge
				if !steps[j].CountRefused {
					steps[j].borrowed = 0
				}
			}
		}
	}
	if short {
		return errReply
	}
	return nil
}

// refuses reports whether s ended its chain.
func (s *step) refuses() bool { return s.reached && !s.room && !s.Shadow }

// probeCall returns a call that writes its one key, which then expires.
func probeCall() []byte {
	rate := token.NewRate(1, int64(time.Second), 1, false, micro)
	return encode(store.Reset, []step{{Step: &store.Step{Rate: &rate}}}).arg
}
