package redisstore

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// Calls to take.lua and its replies are little-endian, with each number a double:
//
//	call   for each step:
//	       op (byte), flags (byte), steps after it (uint16), n, d, tick, burst, cost, keep, hold, ahead
//	       if batched: the loan to settle (made at, tokens, unspent), want, pool, keep
//	       if a refund: the receipt (from, until, slack)
//	reply  for each step:
//	       marks (byte), now, full, slack
//	       if markMore: lag, lent, loan
//	       if markOld: n, d, tick, burst of the rate that an excess drains at

const micro = int64(time.Microsecond)

const (
	markRoom = 1 << iota
	markMore
	markOld
	markCharged
)

// A step is an engine.Step on its way to Redis and back.
type step struct {
	*engine.Step
	name    string
	stopped bool // an earlier script of the same chain has refused

	settle     loan  // to give back
	want, keep int64 // to borrow, and what must then be left

	// What the script found and did.
	answered, room, charged bool
	found                   rule.State
	now                     rule.Time
	lent, borrowed          int64
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(float64(n)))
	}
	return b
}

func encode(op engine.Op, steps []step) request {
	names := make([]string, len(steps))
	b := make([]byte, 0, 68*len(steps))
	for i := range steps {
		s, r, bucket := &steps[i], &steps[i].Limit.Rate, steps[i].Limit.Bucket
		names[i] = s.name
		var flags byte
		for bit, set := range [...]bool{bucket.CountRefused, bucket.Shadow, s.stopped, bucket.Batched} {
			if set {
				flags |= 1 << bit
			}
		}
		b = binary.LittleEndian.AppendUint16(append(b, byte(op), flags), uint16(len(steps)-1-i))
		b = appendNumbers(b, r.N, r.D, r.Tick/micro, r.Burst, s.Cost, s.Keep, s.Hold/micro, s.Ahead)
		if bucket.Batched {
			b = appendNumbers(b, s.settle.madeAt/micro, s.settle.tokens, s.settle.unspent, s.want, pool(r), s.keep)
		}
		if op == engine.Refund {
			b = appendNumbers(b, s.Receipt.From/micro, s.Receipt.Until/micro, s.Receipt.Slack)
		}
	}
	return request{names, b}
}

var errReply = errors.New("redisstore: the script's reply is cut short")

// decode fills in what the script found and did.
func decode(op engine.Op, reply string, steps []step) error {
	short := reply == ""
	number := func() int64 {
		if short = short || len(reply) < 8; short {
			return 1
		}
		n := math.Float64frombits(binary.LittleEndian.Uint64([]byte(reply[:8])))
		reply = reply[8:]
		return int64(n)
	}
	for i := range steps {
		if reply == "" {
			return errReply
		}
		s, marks, limit := &steps[i], reply[0], &steps[i].Limit.Rate
		reply = reply[1:]
		now := number() * micro
		s.answered, s.room, s.charged, s.now = true, marks&markRoom != 0, marks&markCharged != 0, rule.Time{Mono: now, Steady: now}
		s.found = rule.State{Full: number() * micro, Slack: number(), Rate: limit}
		if marks&markMore != 0 {
			s.now.Lag, s.lent, s.borrowed = number()*micro, number(), number()
		}
		if marks&markOld != 0 {
			n, d, tick, burst := number(), number(), number(), number()
			s.found.Rate, s.found.Next = new(rule.NewRate(n, d*tick*micro, burst, tick > 1, micro)), limit
		}
	}
	if short {
		return errReply
	}
	if op == engine.Take && slices.ContainsFunc(steps, step.refuses) {
		for i := range steps { // the script has dropped these charges, and their loans with them
			if s := &steps[i]; s.charged && (!s.Limit.Bucket.CountRefused || s.alone().Wait > 0) {
				s.charged, s.borrowed = false, 0
			}
		}
	}
	return nil
}

// refuses reports whether s stops its chain.
func (s step) refuses() bool { return !s.room && !s.Limit.Bucket.Shadow }

// load gives an engine step the level that the script found for s.
func (s *step) load(to *engine.Step) {
	to.Level.Load(s.found, &s.Limit.Rate, s.now)
	to.Lent = s.lent
}

// alone returns what s comes to as a call of its own.
func (s *step) alone() *engine.Step {
	call := []engine.Step{s.Request()}
	call[0].Ahead = s.Ahead
	s.load(&call[0])
	engine.Decide(engine.Take, call)
	return &call[0]
}

// probeCall returns a call that writes its one key, which then expires.
func probeCall() []byte {
	limit := engine.Limit{Rate: rule.NewRate(1, int64(time.Second), 1, false, micro), Bucket: new(engine.Bucket)}
	return encode(engine.Reset, []step{{Step: &engine.Step{Limit: &limit}}}).arg
}
