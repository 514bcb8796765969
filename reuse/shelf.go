package reuse

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/key"
	"github.com/ratelimit/ratelimit/internal/link"
)

// A shelf is a cache's part of a shared store.
type shelf[V any] struct {
	link   *link.Link
	name   string
	memory *memory[V]
	logger *slog.Logger // nil for the default

	down   atomic.Bool
	warned sync.Once
}

// A slot is one key's place in the store, and what a call does there. It holds a sealed
// record, or the claim of the server that is issuing one.
type slot struct {
	job   link.Job // its second key is where format v1 kept the record, in the clear
	seal  seal
	until time.Time // a record is usable if it does not expire before this
	claim []byte    // the caller's

	// With no usable record there, the call stores this. If it is nil, the call ends its claim.
	value []byte
	life  time.Duration

	// What the call found.
	found *record
	busy  bool // another server has claimed the slot
}

// Change implements [link.Task].
func (s *slot) Change(_ int64, values link.Values) (keep func()) {
	held := values.Get(0)
	r, ok := s.seal.open(held)
	if (!ok || r.expires.Before(s.until)) && values.Len() > 1 {
		r, ok = parseRecord(values.Get(1))
	}
	switch mine := bytes.Equal(held, s.claim); {
	case ok && !r.expires.Before(s.until):
		return func() { s.found = &r }
	case bytes.Equal(s.value, s.claim) && bytes.HasPrefix(held, []byte(claimMark)) && !mine:
		return func() { s.busy = true }
	case s.value != nil:
		values.Set(0, s.value, s.life)
	case mine:
		values.Set(0, nil, time.Millisecond)
	}
	return nil
}

// claim sorts led into the flights whose results the store had, those that the
// caller must issue, and those that another server is issuing.
func (s *shelf[V]) claim(owner string, keys []Key, led []*flight[V]) (found, mine, busy []*flight[V]) {
	slots := s.exchange(owner, keys, led, func(_ *flight[V], to *slot) { to.value, to.life = to.claim, claimLife })
	for i, f := range led {
		switch {
		case f.settled:
			found = append(found, f)
		case slots[i] != nil && slots[i].busy:
			busy = append(busy, f)
		default:
			mine = append(mine, f)
		}
	}
	return found, mine, busy
}

// publish stores the results of led that can be reused, and ends the other claims.
func (s *shelf[V]) publish(owner string, keys []Key, led []*flight[V]) {
	now := s.memory.now()
	s.exchange(owner, keys, led, func(f *flight[V], to *slot) {
		life := s.memory.usableFor(f.result.Expires, now)
		if f.result.Err != nil || life == 0 {
			return
		}
		if text, err := encode(&f.result.Value); err != nil {
			s.warn(err)
		} else {
			to.value, to.life = to.seal.close(record{text, f.result.Expires}), max(life, time.Millisecond)
		}
	})
}

// exchange changes the slot of each flight that has a key, and returns those that it has
// reached. A value that is there already becomes the flight's result, in place of any
// other, so that all servers hand out the first that was stored.
//
// It takes no context, because a call that was cancelled would leave claims behind.
func (s *shelf[V]) exchange(owner string, keys []Key, led []*flight[V], prepare func(*flight[V], *slot)) []*slot {
	until, claim := s.memory.now().Add(s.memory.minLife), []byte(claimMark+owner)
	slots, jobs := make([]*slot, len(led)), make([]*link.Job, 0, len(led))
	for i, f := range led {
		if len(keys[f.index]) == 0 {
			continue
		}
		k := key.New(keys[f.index])
		digest := s.link.Digest(k)
		name := s.link.Name("!"+s.name, digest)
		to := &slot{seal: newSeal(&s.link.Names, name, k), until: until, claim: claim}
		to.job.Keys, to.job.Task = []string{name, s.link.Name("/"+s.name, digest)}, to
		prepare(f, to)
		slots[i], jobs = to, append(jobs, &to.job)
	}
	s.link.Start(jobs...)
	for i, to := range slots {
		if to == nil {
			continue
		}
		err := s.link.Wait(context.Background(), &to.job)
		if errors.Is(err, link.ErrNotTogether) {
			alone := &link.Job{Keys: to.job.Keys[:1], Task: to, Alone: true}
			s.link.Start(alone)
			err = s.link.Wait(context.Background(), alone)
		}
		if err != nil {
			slots[i] = nil
		} else if to.found != nil {
			s.adopt(led[i], to.found)
		}
	}
	s.noteOutage()
	return slots
}

func (s *shelf[V]) adopt(f *flight[V], found *record) {
	r := Result[V]{Expires: found.expires}
	if err := json.Unmarshal(found.json, &r.Value); err != nil {
		s.warn(err)
		return
	}
	f.result, f.settled = r, true
}

// noteOutage tells the operator, once, when an outage begins or ends.
func (s *shelf[V]) noteOutage() {
	err := s.link.Outage()
	switch down := err != nil; {
	case !s.down.CompareAndSwap(!down, down):
	case down:
		s.log().Warn("reuse: values are not shared while the store is unavailable", "error", err)
	default:
		s.log().Info("reuse: values are shared again")
	}
}

func (s *shelf[V]) log() *slog.Logger { return cmp.Or(s.logger, slog.Default()).With("cache", s.name) }

func (s *shelf[V]) warn(err error) {
	s.warned.Do(func() {
		s.log().Error("reuse: a value is not shared, because it does not survive JSON", "error", err)
	})
}
