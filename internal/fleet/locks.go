package fleet

import (
	"cmp"
	"context"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/link"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// A key's lock has a name of its own in the store, and is read and written along with the key.

// loadLock sets the lock of s, whose level has been loaded.
func (k *storedKey) loadLock(s *engine.Step, values link.Values) {
	value := k.lockValue
	if k.lockAt > 0 {
		value = values.Get(k.lockAt)
	}
	s.Lock, _ = s.Limit.Bucket.Lockout.DecodeLock(value, s.Level.Now)
}

// saveLock stores the lock of the decided step s, if that has changed.
func (k *storedKey) saveLock(op engine.Op, s *engine.Step, values link.Values) {
	if k.lockAt == 0 {
		return
	}
	lockout, old := s.Limit.Bucket.Lockout, values.Get(k.lockAt)
	if _, stale := lockout.DecodeLock(old, s.Level.Now); stale || s.Lock.IsFresh() || op == engine.Reset && len(old) > 0 {
		value, ttl := lockout.EncodeLock(s.Lock, s.Level.Now)
		values.Set(k.lockAt, value, ttl)
	}
}

// startLock starts the job that makes a stored lock at least as strict as lock, or clears it for nil.
func (s *Server) startLock(name string, lockout *rule.Lockout, lock *rule.Lock) *link.Job {
	j := &link.Job{Keys: []string{name}, Task: link.TaskFunc(func(clock int64, values link.Values) func() {
		now, next := rule.StoreTime(clock), lock
		if stored, _ := lockout.DecodeLock(values.Get(0), now); lock != nil {
			next = lock.Stricter(stored)
		}
		value, ttl := lockout.EncodeLock(next, now)
		values.Set(0, value, ttl)
		return nil
	})}
	s.link.Start(j)
	return j
}

// readLocks is for a piece that goes alone, and so without its lock. It reads that beforehand.
func (s *Server) readLocks(ctx context.Context, p *call) error {
	name := p.keys[0].lock // all of its steps have the same key
	if name == "" {
		return nil
	}
	var found []byte
	j := &link.Job{Keys: []string{name}, Task: link.TaskFunc(func(_ int64, values link.Values) func() {
		value := append([]byte(nil), values.Get(0)...)
		return func() { found = value }
	})}
	s.link.Start(j)
	if err := s.link.Wait(ctx, j); err != nil {
		if s.link.IsDown(name) { // then the piece falls back
			return nil
		}
		return cmp.Or(ctx.Err(), unavailable(err))
	}
	for i := range p.keys {
		p.keys[i].lockValue = found
	}
	return nil
}

// writeLocks follows a piece that went alone, and stores what it has made of its lock.
func (s *Server) writeLocks(ctx context.Context, p *call) error {
	for i := range p.decided {
		if step := &p.decided[i]; p.keys[i].lock != "" && step.Origin == engine.Home && (step.Lock.IsFresh() || p.op == engine.Reset) {
			if err := s.link.Wait(ctx, s.startLock(p.keys[i].lock, step.Limit.Bucket.Lockout, step.Lock)); err != nil && p.op == engine.Reset {
				return unavailable(err)
			}
			return nil // a breach that is lost is made again at the key's next call
		}
	}
	return nil
}

// payLocks stores the locks that the keys of batch got in an outage.
func (s *Server) payLocks(batch []*debt) {
	jobs := map[*debt]*link.Job{}
	for _, d := range batch {
		if d.lock != nil {
			jobs[d] = s.startLock(d.key.lock, d.limit.Bucket.Lockout, d.lock)
		}
	}
	for d, j := range jobs {
		if s.link.Wait(context.Background(), j) != nil {
			s.recordLocks(&call{steps: []engine.Step{{Limit: d.limit, Hash: d.hash, Lock: d.lock}}, keys: []storedKey{d.key}})
		}
	}
}

// recordLocks records the locks that c has made in an outage, for the store.
func (s *Server) recordLocks(c *call) {
	s.edit(c, func(step *engine.Step) bool { return step.Lock.IsFresh() }, func(d *debt, i int, _ rule.Time) bool {
		d.lock, d.key.lock = c.steps[i].Lock, c.keys[i].lock
		s.debts.lastsUntil(d.lock.Until)
		return true
	})
}
