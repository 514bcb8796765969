package ratelimit

import (
	"cmp"
	"slices"

	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/table"
	"github.com/ratelimit/ratelimit/internal/token"
)

// quick decides a lone draw with no marks, the commonest call, without making a
// step of it. It returns no quota if the draw must go the general way.
func (l *Limiter) quick(d Draw) (q *quota, o token.Outcome, unix int64) {
	m := d.marks
	if m == nil || !m.quick || m.bucket.limiter != l {
		return nil, o, 0
	}
	now := l.clock.Now()
	q, hash := d.locate()
	if d.cost < 1 || d.cost > q.burst {
		return nil, o, 0
	}
	o, unix, ok := m.bucket.keys.Try(hash, &q.rate, int64(d.cost), now)
	if !ok {
		return nil, o, 0
	}
	if l.observers != nil {
		l.observeDraw(d, exhaustedIf(o.Wait > 0), 0)
	}
	return q, o, unix
}

// inMemory applies op to the buckets' own tables, at one reading of the clock,
// and returns how many steps it reached.
func (l *Limiter) inMemory(op store.Op, steps []step) (reached int) {
	now := l.clock.Now()
	if op.Together() {
		return underLocks(op, steps, now)
	}
	for i := range steps {
		underLocks(op, steps[i:i+1], now)
	}
	return len(steps)
}

// underLocks applies op with all the shards of steps locked, so that no other
// call sees a charge that a refusal then takes back.
func underLocks(op store.Op, steps []step, now token.Time) (reached int) {
	shards := make([]*table.Shard, 0, shortChain)
	sorted := true // as it is when buckets are drawn in the order of their first use
	for i := range steps {
		s := &steps[i]
		s.shard = s.quota.bucket.keys.Shard(s.hash)
		sorted = sorted && (i == 0 || shards[i-1].Order < s.shard.Order)
		shards = append(shards, s.shard)
	}
	if !sorted {
		slices.SortFunc(shards, func(a, b *table.Shard) int { return cmp.Compare(a.Order, b.Order) })
		shards = slices.Compact(shards)
	}
	for _, shard := range shards {
		now = shard.Lock(now)
	}
	for i := range steps {
		steps[i].load(now)
	}
	reached = apply(op, steps)
	for i := range steps[:reached] {
		steps[i].save()
	}
	for _, shard := range shards {
		shard.Unlock(now)
	}
	for i := range steps[:reached] {
		steps[i].upkeep()
	}
	return reached
}

func (s *step) load(now token.Time) {
	state := s.shard.Load(s.hash)
	s.stored = state.Rate != nil
	s.level.Load(state, &s.quota.rate, now)
}

// save stores the level of s. A refusal is stored too, because that is when a
// changed limit takes hold of a key.
func (s *step) save() {
	if s.quota.count > 0 && (s.stored || !s.level.IsFull()) {
		s.shard.Save(s.hash, s.level.State(), s.level.Now)
	}
	s.upkeepDue = s.shard.Tally()
}

// upkeep follows save, once no shard is locked.
func (s *step) upkeep() {
	if s.upkeepDue {
		s.quota.bucket.keys.Upkeep(s.shard, s.level.Now)
	}
}

// forgot tells the operator that b has forgotten keys at its bound.
func (b *Bucket) forgot(keys int, now token.Time) {
	b.limiter.notify(Event{Kind: EventForgotten, Bucket: b, Keys: keys})
	if b.forgetting.due(now) {
		b.limiter.log().Warn("ratelimit: a bucket is at its bound and forgets the keys nearest to full; WithMaxKeys raises it",
			"bucket", b.name, "max_keys", b.keys.MaxKeys)
	}
}
