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

// A sharedStore reads and writes one cache's values in the store that servers share.
type sharedStore[V any] struct {
	link   *link.Link
	name   string
	memory *memory[V]
	logger *slog.Logger // nil for the default

	down   atomic.Bool
	warned sync.Once
}

// claim tries to claim the key of each search in led, and sorts the searches into three groups. The store had
// a value for those in found. The caller must issue those in mine. Another server is issuing those in busy.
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

// publish stores each result in led that can be reused. For the other searches, it releases the claim.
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

// exchange sends the store one slot for each search in led, after prepare has set what to write there. It
// returns the slots in the order of led. A slot is nil if its Key has no parts or the store failed.
//
// If the store has a usable value already, that value replaces the search's result. All servers therefore
// hand out the value that was stored first.
//
// exchange takes no context, because a cancelled call would leave its claims in the store.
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

// adopt makes a record from the store the result of s, if the record can be decoded.
func (st *sharedStore[V]) adopt(s *search[V], found *record) {
	r := Result[V]{Expires: found.expires}
	if err := json.Unmarshal(found.json, &r.Value); err != nil {
		st.warn(err)
		return
	}
	s.result, s.final = r, true
}

// noteOutage logs one line when an outage begins, and one when it ends.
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
