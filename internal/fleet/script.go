package fleet

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/link"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// A script lets Redis decide the common calls in one round trip, with no retries on a busy key.
//
// The script in Redis knows no rule. It is given each cost and bound as microseconds, and only
// compares and adds. It returns the values that it found, on which the calls are decided
// again here, and it leaves out any call that needs more: that one goes through Update.
//
// The argument and the reply are little-endian. A number is a double unless it says otherwise.
//
//	argument  seq, the marker's life in ms, keys (uint16), terms (uint16), the terms, the steps
//	terms     the rate as it is stored, n, tick, the deepest debt, the cost (time, slack),
//	          three numbers that depend on the operation, flags (byte)
//	          for a draw: the most that may be in use (time, slack), the hold
//	          for a refund: the receipt's until, slack and from
//	step      operation (byte), then as uint16: the steps after it in its call, its terms,
//	          its key, and the key that it formerly had or 0; all counted from 1
//	reply     seq, the time in µs, a checksum of what was written,
//	          a byte for each call that is 1 if it was left out, 56 bytes for each key
type script struct{ link *link.Link }

// The flags of a step's terms.
const (
	flagCountRefused = 1 << iota
	flagShadow
)

const checksumBase = 1 << 32

func (script) Version() int { return 1 }

// suitsScript reports whether the script may be able to decide c.
func (c *call) suitsScript() bool {
	for i := range c.steps {
		s, k := &c.steps[i], &c.keys[i]
		queues := c.op.Draws() && (s.Ahead > 0 || s.Hold > 0 && s.Keep > 0 && s.Limit.Window)
		if queues || s.Limit.Burst == 0 || k.direct || k.want > 0 || k.settle.tokens > 0 {
			return false
		}
	}
	return c.op != engine.Reset
}

// terms are what the script needs to know of a step. Steps mostly have the same.
type terms struct {
	limit            *engine.Limit
	cost, keep, hold int64
	receipt          rule.Receipt
	op               engine.Op
}

func (sc script) Encode(seq int64, count int, jobs []*link.Job) []byte {
	known := make([]terms, 0, 8)
	steps := make([]byte, 0, 9*max(count, len(jobs)))
	for _, j := range jobs {
		c := j.Task.(*call)
		former := len(c.steps)
		for i := range c.steps {
			s := &c.steps[i]
			t := terms{s.Limit, s.Cost, s.Keep, s.Hold, s.Receipt, c.op}
			recent := max(len(known)-16, 0)
			at := recent + slices.Index(known[recent:], t)
			if at < recent {
				at, known = len(known), append(known, t)
			}
			var formerly int
			if c.keys[i].formerly != "" {
				formerly, former = j.Slot(former)+1, former+1
			}
			steps = appendShorts(append(steps, byte(c.op)), len(c.steps)-1-i, at+1, j.Slot(i)+1, formerly)
		}
	}
	b := rule.AppendNumbers(make([]byte, 0, 20+97*len(known)+len(steps)), seq, sc.link.MarkerLife().Milliseconds())
	b = appendShorts(b, count, len(known))
	for i := range known {
		b = known[i].append(b)
	}
	return append(b, steps...)
}

func appendShorts(b []byte, numbers ...int) []byte {
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint16(b, uint16(n))
	}
	return b
}

func (t *terms) append(b []byte) []byte {
	r := &t.limit.Rate
	b = r.AppendSpan(rule.AppendNumbers(r.Append(b), r.N, r.Tick/rule.Micro, r.Deepest()/rule.Micro), t.cost)
	switch {
	case t.op == engine.Refund:
		b = rule.AppendNumbers(b, microsUp(t.receipt.Until), t.receipt.Slack, microsUp(t.receipt.From))
	case t.op == engine.Charge || t.cost == 0:
		b = rule.AppendNumbers(b, math.MaxInt64, 0, 0) // always has room
	case t.cost+t.keep > r.Burst:
		b = rule.AppendNumbers(b, math.MinInt64, 0, 0) // never has
	default:
		b = rule.AppendNumbers(r.AppendSpan(b, r.Burst-t.cost-t.keep), t.hold/rule.Micro)
	}
	var flags byte
	if t.limit.Bucket.CountRefused {
		flags |= flagCountRefused
	}
	if t.limit.Bucket.Shadow {
		flags |= flagShadow
	}
	return append(b, flags)
}

func microsUp(ns int64) int64 { return ns/rule.Micro + min(max(ns%rule.Micro, 0), 1) }

var errDisagree = errors.New("the store's script and the limiter came to different decisions")

func (script) Decode(reply []byte, count int, jobs []*link.Job) (skipped []*link.Job, err error) {
	const head = 24
	if len(reply) != head+len(jobs)+count*rule.PlainSize {
		return nil, errDisagree
	}
	now, checksum := rule.Number(reply[8:])*rule.Micro, rule.Number(reply[16:])
	leftOut, values := reply[head:][:len(jobs)], reply[head+len(jobs):]
	sheet := link.Sheet{Values: make([][]byte, count), TTLs: make([]time.Duration, count)}
	for i := range sheet.Values {
		if value := values[i*rule.PlainSize:][:rule.PlainSize]; [rule.PlainSize]byte(value) != [rule.PlainSize]byte{} {
			sheet.Values[i] = value
		}
	}
	for i, j := range jobs {
		if leftOut[i] != 0 {
			skipped = append(skipped, j)
			continue
		}
		// Only one reply of a trip is decoded, so there is no need for a copy of the steps.
		c := j.Task.(*call)
		c.decided = c.steps
		c.decide(c.steps, nil, now, sheet.For(j))
	}
	var sum int64
	for i, ttl := range sheet.TTLs {
		if value := sheet.Values[i]; ttl > 0 {
			sum = (sum + rule.Number(value) + rule.Number(value[8:])) % checksumBase
		}
	}
	if sum != checksum {
		for _, j := range jobs {
			for i, steps := 0, j.Task.(*call).steps; i < len(steps); i++ {
				steps[i] = steps[i].Request() // for the fallback to decide anew
			}
		}
		return nil, errDisagree
	}
	return skipped, nil
}
