package reuse

import (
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

// A sharedStore is a cache's part of a shared store.
type sharedStore[V any] struct {
	link   *link.Link
	name   string
	memory *memory[V]
	logger *slog.Logger // nil for the default

	down   atomic.Bool
	warned sync.Once
}

// claim sorts led into the searches whose results the store had, those that the
// caller must issue, and those that another server is issuing.
func (st *sharedStore[V]) claim(owner string, keys []Key, led []*search[V]) (found, mine, busy []*search[V]) {
	slots := st.exchange(owner, keys, led, func(_ *search[V], to *slot) { to.value, to.life = to.claim, claimLife })
	for i, s := range led {
		switch {
		case s.final:
			found = append(found, s)
		case slots[i] != nil && slots[i].busy:
			busy = append(busy, s)
		default:
			mine = append(mine, s)
		}
	}
	return found, mine, busy
}

// publish stores the results of led that can be reused, and ends the other claims.
func (st *sharedStore[V]) publish(owner string, keys []Key, led []*search[V]) {
	now := st.memory.now()
	st.exchange(owner, keys, led, func(s *search[V], to *slot) {
		life := st.memory.usableFor(s.result.Expires, now)
		if s.result.Err != nil || life == 0 {
			return
		}
		if text, err := encode(&s.result.Value); err != nil {
			st.warn(err)
		} else {
			to.value, to.life = to.seal.encrypt(record{text, s.result.Expires}), max(life, time.Millisecond)
		}
	})
}

// exchange changes the slot of each search that has a key, and returns those that it has
// reached. A value that is there already becomes the search's result, in place of any
// other, so that all servers hand out the first that was stored.
//
// It takes no context, because a call that was cancelled would leave claims behind.
func (st *sharedStore[V]) exchange(owner string, keys []Key, led []*search[V], prepare func(*search[V], *slot)) []*slot {
	until, claim := st.memory.now().Add(st.memory.minLife), []byte(claimPrefix+owner)
	slots, jobs := make([]*slot, len(led)), make([]*link.Job, 0, len(led))
	for i, s := range led {
		if len(keys[s.index]) == 0 {
			continue
		}
		k := key.New(keys[s.index])
		digest := st.link.Digest(k)
		name := st.link.Name("!"+st.name, digest)
		to := &slot{seal: newSeal(&st.link.Names, name, k), until: until, claim: claim}
		to.job.Keys, to.job.Task = []string{name, st.link.Name("/"+st.name, digest)}, to
		prepare(s, to)
		slots[i], jobs = to, append(jobs, &to.job)
	}
	st.link.Start(jobs...)
	for i, to := range slots {
		if to == nil {
			continue
		}
		err := st.link.Wait(context.Background(), &to.job)
		if errors.Is(err, link.ErrNotTogether) {
			alone := &link.Job{Keys: to.job.Keys[:1], Task: to, Alone: true}
			st.link.Start(alone)
			err = st.link.Wait(context.Background(), alone)
		}
		if err != nil {
			slots[i] = nil
		} else if to.found != nil {
			st.adopt(led[i], to.found)
		}
	}
	st.noteOutage()
	return slots
}

func (st *sharedStore[V]) adopt(s *search[V], found *record) {
	r := Result[V]{Expires: found.expires}
	if err := json.Unmarshal(found.json, &r.Value); err != nil {
		st.warn(err)
		return
	}
	s.result, s.final = r, true
}

// noteOutage tells the operator, once, when an outage begins or ends.
func (st *sharedStore[V]) noteOutage() {
	err := st.link.Outage()
	switch down := err != nil; {
	case !st.down.CompareAndSwap(!down, down):
	case down:
		st.log().Warn("reuse: values are not shared while the store is unavailable", "error", err)
	default:
		st.log().Info("reuse: values are shared again")
	}
}

func (st *sharedStore[V]) log() *slog.Logger {
	return cmp.Or(st.logger, slog.Default()).With("cache", st.name)
}

func (st *sharedStore[V]) warn(err error) {
	st.warned.Do(func() {
		st.log().Error("reuse: a value is not shared, because it does not survive JSON", "error", err)
	})
}
