package ratelimit

import (
	"cmp"
	"slices"

	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/table"
	"github.com/ratelimit/ratelimit/internal/token"
)

// inMemory applies op to the buckets' own tables, at one reading of the clock,
// and returns how many steps it reached.
func (l *Limiter) inMemory(op store.Op, steps []step) (reached int) {
	now := l.clock.Now()
	if len(steps) > 1 && op.Together() {
		return l.underAllLocks(op, steps, now)
	}
	for i := range steps {
		s := &steps[i]
		shard := s.shard()
		now = shard.Lock(now)
		s.load(shard, now)
		apply(op, steps[i:i+1])
		chores := s.save(shard)
		shard.Unlock(now)
		chores.do(s)
	}
	return len(steps)
}

// underAllLocks decides a chain with all of its shards locked, so that no other
// call sees a charge that a refusal then takes back.
func (l *Limiter) underAllLocks(op store.Op, steps []step, now token.Time) (reached int) {
	shards := make([]*table.Shard, 0, shortChain)
	for i := range steps {
		shards = append(shards, steps[i].shard())
	}
	slices.SortFunc(shards, func(a, b *table.Shard) int { return cmp.Compare(a.Order, b.Order) })
	shards = slices.Compact(shards)
	for _, shard := range shards {
		now = shard.Lock(now)
	}
	for i := range steps {
		steps[i].load(steps[i].shard(), now)
	}
	reached = apply(op, steps)
	todo := make([]chores, 0, shortChain)
	for i := range steps[:reached] {
		todo = append(todo, steps[i].save(steps[i].shard()))
	}
	for _, shard := range shards {
		shard.Unlock(now)
	}
	for i, chores := range todo {
		chores.do(&steps[i])
	}
	return reached
}

func (s *step) shard() *table.Shard { return s.quota.bucket.keys.Shard(s.hash) }

func (s *step) load(shard *table.Shard, now token.Time) {
	state := shard.Load(s.hash)
	s.stored = state.Rate != nil
	s.level.Load(state, &s.quota.rate, now)
}

// save stores the level of s. A refusal is stored too, because that is when a
// changed limit takes hold of a key.
func (s *step) save(shard *table.Shard) chores {
	c := chores{tidy: shard.Turn()}
	if s.quota.count > 0 && (s.stored || !s.level.IsFull()) {
		c.forgotten = shard.Save(s.hash, s.level.State(), s.level.Now)
	}
	return c
}

// chores are what a save leaves to be done once no shard is locked.
type chores struct {
	tidy      uint64
	forgotten int
}

func (c chores) do(s *step) {
	if c != (chores{}) {
		c.doNow(s.quota.bucket, s.level.Now)
	}
}

func (c chores) doNow(b *Bucket, now token.Time) {
	if c.tidy != 0 {
		b.keys.Tidy(c.tidy, now)
	}
	if c.forgotten == 0 {
		return
	}
	b.limiter.notify(Event{Kind: EventForgotten, Bucket: b, Keys: c.forgotten})
	if b.forgetting.due(now) {
		b.limiter.log().Warn("ratelimit: a bucket is at its bound and forgets the keys nearest to full; WithMaxKeys raises it",
			"bucket", b.name, "max_keys", b.keys.MaxKeys)
	}
}
