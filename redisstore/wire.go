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
//	call   op (byte), steps (uint16), and for each step:
//	       n, d, tick, burst, flags (byte), cost, reserve, hold
//	       if batched: the loan to settle (made at, tokens, unspent), want, pool, keep
//	       if a refund: taken at, and the full time and slack that the draw left
//	reply  for each step reached:
//	       room (byte), length of old (byte), now, lag, full, slack, lent, loan,
//	       old: n, d, tick, burst of the rate that an excess drains at, if any

const micro = int64(time.Microsecond)

const (
	flagCountRefused = 1 << iota
	flagShadow
	flagBatched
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
	b := binary.LittleEndian.AppendUint16(append(make([]byte, 0, 3+60*len(steps)), byte(op)), uint16(len(steps)))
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
		b = append(appendNumbers(b, r.N, r.D, r.Tick/micro, r.Burst), flags)
		b = appendNumbers(b, s.Cost, s.Reserve, s.Hold/micro)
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
func decode(reply string, steps []step) error {
	const head = 2 + 6*8
	for i := 0; i < len(steps) && (i == 0 || reply != ""); i++ {
		if len(reply) < head || len(reply) < head+int(reply[1]) {
			return errReply
		}
		number := func(i int) int64 {
			return int64(math.Float64frombits(binary.LittleEndian.Uint64([]byte(reply[2+8*i : 10+8*i]))))
		}
		s, now := &steps[i], number(0)*micro
		s.reached, s.room, s.Lent, s.borrowed = true, reply[0] == 1, number(4), number(5)
		s.Now = token.Time{Mono: now, Steady: now, Lag: number(1) * micro}
		s.Found = token.State{Full: number(2) * micro, Slack: number(3), Rate: s.Rate}
		if reply[1] > 0 {
			n, d, tick, burst := number(6), number(7), number(8), number(9)
			old := token.NewRate(n, d*tick*micro, burst, tick > 1, micro)
			s.Found.Rate, s.Found.Next = &old, s.Rate
		}
		reply = reply[head+int(reply[1]):]
	}
	return nil
}

// probeCall returns a call that writes its one key, which then expires.
func probeCall() []byte {
	rate := token.NewRate(1, int64(time.Second), 1, false, micro)
	return encode(store.Reset, []step{{Step: &store.Step{Rate: &rate}}}).arg
}
