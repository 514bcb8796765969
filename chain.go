package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/table"
	"github.com/ratelimit/ratelimit/internal/token"
)

const (
	// maxDraws is the most draws in one call. Redis decides that many well within its timeout.
	maxDraws = 1000

	// maxCost stands for any larger cost. No burst comes near it.
	maxCost = 1_000_000_000_000_000

	// shortChain is the most steps that a call keeps on the stack.
	shortChain = 4
)

var errTooManyDraws = fmt.Errorf("ratelimit: a call takes at most %d draws", maxDraws)

// A step is a draw on its way through a call.
type step struct {
	draw  Draw
	quota *quota
	hash  uint64
	store.Terms

	level          token.Level // the key's, before the call and then after it
	lent           int64       // see store.Step
	wait           int64       // until the draw has room
	taken          int64       // if it was charged; see token.Level.Take
	refusal        Reason
	sheds, charged bool

	stored, upkeepDue bool // in memory: the key has a slot; see table.Shard.Tally
	shard             *table.Shard
}

// prepare fills in s, which is zero, from d. It reports false if d is not limited.
func (l *Limiter) prepare(ctx context.Context, s *step, d Draw) (bool, error) {
	m := d.marks
	switch {
	case m == nil:
		return false, nil
	case m.bucket.limiter != l || d.cost < 0 || !(0 <= m.shed && m.shed <= 1):
		return false, l.faultIn(d)
	}
	q, hash := d.locate()
	if q.unlimited {
		return false, nil
	}
	s.draw, s.quota, s.hash, s.Cost = d, q, hash, min(int64(d.cost), maxCost)
	if m.shed > 0 {
		s.Reserve, s.sheds = int64(math.Round(m.shed*float64(q.burst))), true
	}
	if m.hold > 0 {
		s.Hold = min(int64(m.hold), q.rate.MaxHold())
		if deadline, ok := ctx.Deadline(); ok {
			s.Hold = min(s.Hold, max(int64(time.Until(deadline)), 0))
		}
	}
	return true, nil
}

func (l *Limiter) faultIn(d Draw) error {
	fault := "the share to shed below is not from 0 to 1"
	switch b := d.marks.bucket; {
	case b.limiter == nil:
		return errors.New("ratelimit: a draw is from a nil bucket")
	case b.limiter != l:
		fault = "it belongs to another limiter"
	case d.cost < 0:
		fault = "the cost is negative"
	}
	return fmt.Errorf("ratelimit: bucket %q: %s", d.marks.bucket.name, fault)
}

// chain returns the steps of draws, in buf if they fit. buf is zero.
func (l *Limiter) chain(ctx context.Context, buf []step, draws []Draw) ([]step, error) {
	if len(draws) > len(buf) {
		if len(draws) > maxDraws {
			return nil, errTooManyDraws
		}
		buf = make([]step, len(draws))
	}
	n := 0
	for i := range draws {
		limited, err := l.prepare(ctx, &buf[n], draws[i])
		if err != nil {
			return nil, err
		}
		if limited {
			n++
		}
	}
	return buf[:n], nil
}

// distinct merges the steps that name one key into the first of them, with the
// sum of their costs and the stricter of their other terms.
func distinct(steps []step) []step {
	var seen map[uint64]int // only for a long chain
	if len(steps) > 2*shortChain {
		seen = make(map[uint64]int, len(steps))
	}
	n := 0
	for i := range steps {
		s, first := &steps[i], 0
		if seen != nil {
			if seen[s.hash] == 0 {
				seen[s.hash] = n + 1
			}
			first = seen[s.hash] - 1
		}
		for first < n && steps[first].hash != s.hash {
			first++
		}
		if first < n {
			f := &steps[first]
			f.Cost, f.Reserve, f.Hold = min(f.Cost+s.Cost, maxCost), max(f.Reserve, s.Reserve), min(f.Hold, s.Hold)
			f.sheds = f.sheds || s.sheds
			continue
		}
		if n < i {
			steps[n] = *s
		}
		n++
	}
	return steps[:n]
}

// apply is the rule for every operation. It works on steps whose levels are
// loaded, and returns how many of them the call reached.
func apply(op store.Op, steps []step) (reached int) {
	refused := false
	for reached < len(steps) && !refused {
		s := &steps[reached]
		reached++
		switch op {
		case store.Charge:
			s.level.Take(s.Cost, 0)
		case store.Refund:
			if s.Left != nil {
				s.level.Undo(s.Cost, s.TakenAt, *s.Left)
			} else {
				s.level.Give(s.Cost, s.TakenAt)
			}
		case store.Reset:
			s.level.Clear()
		default:
			s.judge()
			refused = isRefused(steps[:reached])
		}
	}
	if op.Draws() {
		for i := range steps[:reached] {
			if s := &steps[i]; s.refusal == 0 && (!refused || s.quota.bucket.countRefused) {
				s.charged, s.taken, s.TakenAt = true, s.level.Take(s.Cost, s.wait), s.level.Now.Unix()+s.wait
			}
		}
	}
	return reached
}

// isRefused reports whether a chain that reached these steps ended in a refusal.
func isRefused(reached []step) bool {
	n := len(reached)
	return n > 0 && reached[n-1].refusal != 0 && !reached[n-1].quota.bucket.shadow
}

// judge decides whether s has room now, or will within its hold.
func (s *step) judge() {
	if s.Cost > 0 && s.Cost+s.Reserve > s.quota.rate.Burst {
		s.refusal = NeverFits
	} else if s.wait = s.untilRoom(); s.wait > s.Hold {
		s.refusal = Exhausted
		if s.sheds {
			s.refusal = Shed
		}
	}
}

// untilRoom returns the time until the key has room for the draw.
func (s *step) untilRoom() int64 {
	if s.Cost == 0 {
		return 0
	}
	return s.level.Wait(s.Cost + s.Reserve - s.lent)
}
