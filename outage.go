package ratelimit

import (
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/token"
)

// A mirror is what a bucket needs to keep a copy of a shared store in its own
// table, from which it resumes in an outage.
type mirror struct {
	seen     [64]atomic.Int64 // the store's time in the newest reply, for keys by hash
	ownUntil atomic.Int64     // until this Mono, the table holds use that the store never saw
}

// raise sets v to n if that is more, and reports whether it was.
func raise(v *atomic.Int64, n int64) bool {
	for {
		if old := v.Load(); old >= n || v.CompareAndSwap(old, n) {
			return old < n
		}
	}
}

// remember copies the level of s, which the store gave, into the table. It
// replaces an emptier level only if tokens were given back, or if it is the newest
// and no use from an outage would be lost: replies arrive in any order.
func (s *step) remember(now token.Time, givenBack bool) {
	b, burst := s.quota.bucket, s.quota.rate.Burst
	kept := step{quota: s.quota, hash: s.hash, shard: b.keys.Shard(s.hash)}
	now = kept.shard.Lock(now)
	kept.load(now)
	newest := raise(&b.mirror.seen[s.hash%uint64(len(b.mirror.seen))], s.level.Now.Mono)
	if givenBack || newest && now.Mono >= b.mirror.ownUntil.Load() || s.level.Wait(burst) > kept.level.Wait(burst) {
		kept.level.Load(s.level.State().Move(s.level.Now, now), &s.quota.rate, now)
	}
	kept.save()
	kept.shard.Unlock(now)
	kept.upkeep()
}

// noteFallback follows a step that was decided in memory for want of the store.
func (s *step) noteFallback() {
	raise(&s.quota.bucket.mirror.ownUntil, s.level.Now.Mono+s.level.Wait(s.quota.rate.Burst))
}

// noteOutage tells the operator, once, that an outage has begun or ended.
func (l *Limiter) noteOutage() {
	if l.storeDown.Load() != (l.store.Outage() != nil) && l.telling.TryLock() {
		defer l.telling.Unlock()
		l.tell()
	}
}

// tell does the work of noteOutage. The caller holds l.telling.
func (l *Limiter) tell() {
	switch err := l.store.Outage(); {
	case l.storeDown.Swap(err != nil) == (err != nil):
	case err != nil:
		l.log().Error("ratelimit: the store is unavailable", "error", err, "fail_closed", l.failClosed)
		l.notify(Event{Kind: EventStoreDown, Err: err})
		l.store.AfterOutage(func() { // there may be no call to notice the end
			l.telling.Lock()
			defer l.telling.Unlock()
			l.tell()
		})
	default:
		l.log().Info("ratelimit: the store is available again")
		l.notify(Event{Kind: EventStoreUp})
	}
}
