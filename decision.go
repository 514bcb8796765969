package ratelimit

import (
	"encoding/json"
	"math"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/field"
	"github.com/ratelimit/ratelimit/internal/response"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// A Decision is the answer to a call. Its fields report one bucket: the one that
// refused, or else the one with the fewest tokens left. [Decision.Quotas] gives the
// usage of every bucket.
//
// If no bucket limited the call, Bucket is empty and Remaining is [math.MaxInt].
type Decision struct {
	Allowed bool   // the call was admitted
	Reason  Reason // why the call was refused

	count    uint16 // how many entries there are
	reached  uint16 // how many of those the call reached before it stopped
	reported uint16 // the index of the reported entry, if Bucket is set
	origins  uint16 // an engine.Origin for each entry

	Bucket    string        // the name of the reported bucket
	Remaining int           // its whole tokens that are left after this call
	Reset     time.Duration // the time until all of its tokens are back

	// RetryAfter is the time until every bucket of a refused call has room for the
	// same call, including the buckets after the one that refused. It is 0 if the call
	// was admitted, or can never be. While an outage splits a limit, see [OutageSplit].
	RetryAfter time.Duration

	// Held is how long the call waited for room; see [Draw.HoldUpTo].
	Held time.Duration

	untilRoom time.Duration // the time until the same call would have room, even if this one was admitted
	unix      int64         // the Unix time of the decision, in nanoseconds

	inline [inlineDraws]entry
	spill  *spill // holds the entries instead, for a longer chain
}

// inlineDraws is the most draws that a call can have without allocating.
const inlineDraws = 3

// An entry is what a Decision keeps of one key: enough to report it and to refund its draw.
type entry struct {
	limit *engine.Limit
	hash  uint64
	rule.Figures
}

func (e *entry) id() engine.ID { return engine.ID{Bucket: e.limit.Bucket, Hash: e.hash} }

// A spill holds the entries of a long chain. It is a struct because a Decision
// with a slice in it would not be comparable.
type spill struct {
	entries []entry
	few     [8]entry // spares most long chains a second allocation
}

func newSpill(n int) *spill {
	s := new(spill)
	if n <= len(s.few) {
		s.entries = s.few[:n]
	} else {
		s.entries = make([]entry, n)
	}
	return s
}

func (d *Decision) entries() []entry {
	if d.spill != nil {
		return d.spill.entries
	}
	return d.inline[:d.count]
}

// find returns the entry of a key and where that was decided, or nil. It looks at the given index first.
func (d *Decision) find(id engine.ID, likely int) (*entry, engine.Origin) {
	entries := d.entries()
	for i := range entries {
		if at := (likely + i) % len(entries); entries[at].id() == id {
			return &entries[at], engine.Origin(d.origins >> originShift(at) & 3)
		}
	}
	return nil, engine.Home
}

// originShift returns where in Decision.origins the two bits of entry i are. The eighth entry
// and all later ones share the last two bits.
func originShift(i int) int { return 2 * min(i, 7) }

// summarize fills in d, which is zero, from the steps of its call.
func (d *Decision) summarize(steps []engine.Step, held int64) {
	d.Allowed, d.Held, d.count, d.reached = true, time.Duration(held), uint16(len(steps)), uint16(len(steps))
	if len(steps) > inlineDraws {
		d.spill = newSpill(len(steps))
	}
	entries := d.entries()[:len(steps)]
	for i := range steps {
		s, e := &steps[i], &entries[i]
		e.limit, e.hash = s.Limit, s.Hash
		if e.Read(&s.Level, s.Taken); s.Outcome != engine.Charged || e.Used+s.Cost+s.Keep > s.Limit.Burst || s.Ahead > 0 || s.Origin != engine.Home || s.InFlight() || s.Penalty != nil {
			d.noteUnusual(s, e, i)
		}
	}
	at := int(d.reported)
	if d.Allowed {
		if at = closest(entries); at < 0 {
			d.Remaining = math.MaxInt
			return
		}
	} else if d.Reason != NeverFits {
		d.RetryAfter = max(d.untilRoom, 1) // room may have come while a batch was held
	}
	d.report(&entries[at], at)
	d.unix = steps[at].Level.Now.Unix()
}

// noteUnusual does the part of summarize that most steps do not need. Step i needs it if it was not
// charged, was decided in an outage, has places or a lockout, or has left too few tokens for a repeat.
func (d *Decision) noteUnusual(s *engine.Step, e *entry, i int) {
	if s.Ahead > 0 || s.Penalty != nil || s.InFlight() {
		e.Figures = s.Figures()
	}
	if s.Origin != engine.Home {
		d.origins = d.origins&^(3<<originShift(i)) | uint16(s.Origin)<<originShift(i)
	}
	if s.Unreached {
		d.reached = min(d.reached, uint16(i))
	}
	if s.Refuses() {
		d.Allowed, d.Reason, d.reported = false, Reason(s.Reason), uint16(i)
	}
	if s.Cost > 0 && s.Reason != engine.NeverFits && !s.Limit.Bucket.Shadow {
		d.untilRoom = max(d.untilRoom, time.Duration(s.StatedWait(s.UntilRoom())))
	}
}

// closest returns the index of the entry that is closest to running out, or -1 if all are shadows.
func closest(entries []entry) int {
	at := -1
	for i := range entries {
		if e := &entries[i]; !e.limit.Bucket.Shadow && (at < 0 || e.asCloseAs(&entries[at])) {
			at = i
		}
	}
	return at
}

// report makes e, which is entry i, the reported one.
func (d *Decision) report(e *entry, i int) {
	d.reported, d.Bucket = uint16(i), e.limit.Bucket.Name
	d.Remaining, d.Reset = int(e.Remaining(&e.limit.Rate)), time.Duration(e.UntilFull())
}

// asCloseAs reports whether e is at least as close to running out as other.
func (e *entry) asCloseAs(other *entry) bool {
	return response.AsClose(e.Remaining(&e.limit.Rate), time.Duration(e.UntilFull()),
		other.Remaining(&other.limit.Rate), time.Duration(other.UntilFull()))
}

// reportedEntry returns the entry of the reported bucket, or nil if no bucket limited the call.
func (d *Decision) reportedEntry() *entry {
	if entries := d.entries(); int(d.reported) < len(entries) && !entries[d.reported].limit.Bucket.Shadow {
		return &entries[d.reported]
	}
	return nil
}

// Limit returns the limit that the reported bucket applied to the key. It is
// [Unlimited] if no bucket limited the call.
func (d Decision) Limit() Limit {
	if e := d.reportedEntry(); e != nil {
		return bucketLimitOf(e.limit).spec
	}
	return Unlimited
}

// Time returns the moment from which Reset and RetryAfter count, by the
// limiter's clock or the shared store's. It is zero if no bucket limited the call.
func (d Decision) Time() time.Time {
	if d.reportedEntry() == nil {
		return time.Time{}
	}
	return time.Unix(0, d.unix)
}

// Quotas returns the usage of each key that the call named, in the order of its draws. That
// includes the buckets after one that refused. Draws for the same bucket and key have one
// Quota between them. A draw has none if its limit is [Unlimited] or its bucket is a [Shadow].
func (d Decision) Quotas() []Quota {
	quotas := make([]Quota, 0, d.count)
	for _, e := range d.entries() {
		if !e.limit.Bucket.Shadow {
			quotas = append(quotas, bucketLimitOf(e.limit).quota(e.Used, e.Reset))
		}
	}
	return quotas
}

// A Quota is the usage of one key in one bucket, as a call left it.
//
// In JSON its Limit is in the text form, and its Reset is whole seconds, rounded up:
//
//	{"bucket":"day","limit":"1000/day","used":12,"remaining":988,"reset":1037}
type Quota struct {
	Bucket    string // the name of the bucket
	Limit     Limit  // the limit in force for the key
	Used      int    // the tokens in use, rounded up: above the burst if the key is in debt, and the whole burst if it is locked out
	Remaining int    // the whole tokens that are left, never below 0

	// Reset is the time until the key is full. Under a fixed or calendar window it runs to the end of
	// a window, even if nothing is used. Under [AtOnce] it is one second while any place is taken.
	Reset time.Duration
}

func (l *bucketLimit) quota(used, reset int64) Quota {
	return Quota{
		Bucket: l.Bucket.Name, Limit: l.spec,
		Used: int(min(used, math.MaxInt)), Remaining: int(max(l.Burst-used, 0)), Reset: time.Duration(reset),
	}
}

type quotaJSON struct {
	Bucket    string `json:"bucket"`
	Limit     Limit  `json:"limit,omitzero"`
	Used      int    `json:"used"`
	Remaining int    `json:"remaining"`
	Reset     int64  `json:"reset"`
}

// MarshalJSON returns q in the form that [Quota] shows.
func (q Quota) MarshalJSON() ([]byte, error) {
	return json.Marshal(quotaJSON{q.Bucket, q.Limit, q.Used, q.Remaining, field.Seconds(q.Reset)})
}

// UnmarshalJSON reads what [Quota.MarshalJSON] writes. On an error q does not change.
func (q *Quota) UnmarshalJSON(text []byte) error {
	j := quotaJSON{q.Bucket, q.Limit, q.Used, q.Remaining, field.Seconds(q.Reset)}
	if err := json.Unmarshal(text, &j); err != nil {
		return err
	}
	const longest = int64(Forever / time.Second)
	*q = Quota{j.Bucket, j.Limit, j.Used, j.Remaining, time.Duration(min(max(j.Reset, 0), longest)) * time.Second}
	return nil
}

// A Reason says why a call was refused. It is 0 for a call that was not.
type Reason uint8

// The reasons for a refusal.
const (
	Exhausted Reason = Reason(engine.Exhausted) // too few tokens are left
	Shed      Reason = Reason(engine.Shed)      // the draw gave way; see [Draw.ShedBelow]
	NeverFits Reason = Reason(engine.NeverFits) // a draw needs more than its bucket holds, so waiting will not help
	LockedOut Reason = Reason(engine.LockedOut) // the key is locked; see [Lockout]
)

// String returns "none", "exhausted", "shed", "never_fits" or "locked_out".
func (r Reason) String() string {
	if r > LockedOut {
		return "Reason(" + strconv.Itoa(int(r)) + ")"
	}
	return [...]string{"none", "exhausted", "shed", "never_fits", "locked_out"}[r]
}
