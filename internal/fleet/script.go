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

// A script encodes calls for redisstore's count.lua, and decodes its replies. That lets Redis
// decide the common calls in one round trip, with no retries on a busy key.
//
// The Lua knows nothing of rates. It is given each cost and bound in microseconds, and only
// compares and adds. It returns the values that it found, and Decode decides the calls again on
// those to get their waits and figures. The Lua skips any call that needs more, and that call then
// goes through Update.
//
// The argument and the reply are little-endian. A number is a double unless it says otherwise.
//
//	argument  seq, the marker's life in ms, keys (uint16), terms (uint16), the terms, the steps
//	terms     the rate as it is stored, n, tick, the deepest debt, the cost (time, slack),
//	          the start and the end of the window that the terms hold in, or else 0 and 0,
//	          six numbers that depend on the operation, flags (byte)
//	          for a draw: the most that may be in use (time, slack), the hold, the horizon,
//	          the tokens to lend, and the most that may then be on loan
//	          for a refund: the receipt's until, slack and from, 0, the loan to end, and its second
//	step      operation (byte), then as uint16: the steps after it in its call, its terms,
//	          its key, and the key that it formerly had or 0; all counted from 1
//	reply     seq, the time in µs, a checksum of what was written, a status for each call (byte),
//	          56 bytes for each key, and for each key with loans: its number (uint16) and the loans
type script struct{}

// The flags of a step's terms.
const (
	flagCountRefused = 1 << iota
	flagShadow
)

// The status of a call in the script's reply.
const (
	scriptDecided     = iota
	scriptNeedsUpdate // the script cannot decide it
	scriptMustWait    // another server is about to change one of its keys through Update
)

const checksumBase = 1 << 32

func (script) Version() int { return 2 }

// suitsScript reports whether the script may be able to decide c.
func (c *call) suitsScript() bool {
	for i := range c.steps {
		if s := &c.steps[i]; s.Ahead > 0 && c.op.Draws() || s.Limit.Burst == 0 || !s.Limit.Refills() || c.storeKeys[i].penalty != "" {
			return false
		}
	}
	return c.op != engine.Reset
}

// terms are what the script needs to know about a step, apart from its key. Many steps have the
// same terms, which are then sent only once.
type terms struct {
	limit                     *engine.Limit
	under                     *rule.Rate
	cost, keep, hold, horizon int64
	start, end                int64 // of the window that the store is thought to be in, for a calendar or a write-back
	receipt                   rule.Receipt
	loan                      booking
	op                        engine.Op
}

func (script) Encode(seq int64, life time.Duration, count int, jobs []*link.Job) []byte {
	known := make([]terms, 0, 4)
	steps := make([]byte, 0, 9*max(count, len(jobs)))
	for _, j := range jobs {
		c := j.Task.(*call)
		for i := range c.steps {
			s := &c.steps[i]
			t := terms{s.Limit, c.storeKeys[i].under, s.Cost, s.Keep, s.Hold, s.Horizon(), 0, 0, s.Receipt, c.loan, c.op}
			if last, ok := c.lastOfWindow(s); ok {
				t.start, t.end = windowAt(&s.Limit.Rate, last)
			} else if s.Limit.Calendar != nil {
				t.start, t.end = windowAt(&s.Limit.Rate, c.sentAt)
			}
			recent := max(len(known)-16, 0)
			at := recent + slices.Index(known[recent:], t)
			if at < recent {
				at, known = len(known), append(known, t)
			}
			var formerly int
			if at := c.storeKeys[i].formerAt; at > 0 {
				formerly = j.Slot(at) + 1
			}
			steps = appendShorts(append(steps, byte(c.op)), len(c.steps)-1-i, at+1, j.Slot(i)+1, formerly)
		}
	}
	b := rule.AppendNumbers(make([]byte, 0, 20+137*len(known)+len(steps)), seq, life.Milliseconds())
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
	r, burst, horizon := &t.limit.Rate, t.limit.Burst, t.horizon
	if t.under != nil {
		r, horizon = t.under, 0 // a wait at the rival's rate would be wrong, so the script must not reserve
	}
	b = r.AppendSpan(rule.AppendNumbers(r.Append(b), r.N, r.Tick/rule.Micro, r.Deepest()/rule.Micro), t.cost)
	b = rule.AppendNumbers(b, t.start/rule.Micro, t.end/rule.Micro)
	bound := loanPool(r)
	switch {
	case t.op == engine.Refund:
		b, bound = rule.AppendNumbers(b, microsUp(t.receipt.Until), t.receipt.Slack, microsUp(t.receipt.From)), t.loan.madeAt/int64(time.Second)
	case t.op == engine.Charge || t.cost == 0:
		b = rule.AppendNumbers(b, math.MaxInt64, 0, 0) // always has room
	case t.cost+t.keep > burst:
		b = rule.AppendNumbers(b, math.MinInt64, 0, 0) // never has
	default:
		b = rule.AppendNumbers(r.AppendSpan(b, burst-t.cost-t.keep), t.hold/rule.Micro)
	}
	b = rule.AppendNumbers(b, horizon/rule.Micro, t.loan.tokens, bound)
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
	if len(reply) < head+len(jobs) {
		return nil, errDisagree
	}
	now, checksum, statuses := rule.Number(reply[8:])*rule.Micro, rule.Number(reply[16:]), reply[head:][:len(jobs)]
	sheet := link.Sheet{Values: valuesIn(reply[head+len(jobs):], count), TTLs: make([]time.Duration, count)}
	if sheet.Values == nil {
		return nil, errDisagree
	}
	for i, j := range jobs {
		if statuses[i] != scriptDecided {
			skipped, j.Scripted = append(skipped, j), statuses[i] == scriptMustWait
			continue
		}
		// Only one reply of a trip is decoded, so there is no need for a copy of the steps.
		c := j.Task.(*call)
		c.decided, c.sightings = c.steps, c.decide(c.steps, now, sheet.For(j))
	}
	if checksumOf(&sheet) == checksum {
		return skipped, nil
	}
	for _, j := range jobs {
		for i, steps := 0, j.Task.(*call).steps; i < len(steps); i++ {
			steps[i] = steps[i].Request() // for the fallback to decide anew
		}
	}
	return nil, errDisagree
}

// valuesIn returns the values at the end of a reply, or nil if that is not in its format.
func valuesIn(b []byte, count int) [][]byte {
	const loanEntry = 2 + rule.LoansSize
	if extra := len(b) - count*rule.PlainSize; extra < 0 || extra%loanEntry != 0 {
		return nil
	}
	values := make([][]byte, count)
	for i := range values {
		if value := b[i*rule.PlainSize:][:rule.PlainSize]; [rule.PlainSize]byte(value) != [rule.PlainSize]byte{} {
			values[i] = value
		}
	}
	for entry := range slices.Chunk(b[count*rule.PlainSize:], loanEntry) {
		i := int(binary.LittleEndian.Uint16(entry)) - 1
		if i < 0 || i >= count {
			return nil
		}
		values[i] = slices.Concat(values[i], entry[2:])
	}
	return values
}

func checksumOf(sheet *link.Sheet) (sum int64) {
	for i, ttl := range sheet.TTLs {
		if value := sheet.Values[i]; ttl > 0 {
			if len(value) == rule.PlainSize+rule.LoansSize {
				sum += rule.Number(value[rule.PlainSize+8:]) + rule.Number(value[rule.PlainSize+16:])
			}
			sum = (sum + rule.Number(value) + rule.Number(value[8:])) % checksumBase
		}
	}
	return sum
}
