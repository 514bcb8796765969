package reuse

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/fleet"
	"github.com/ratelimit/ratelimit/internal/key"
)

// A shelf is a cache's part of a shared store.
type shelf[V any] struct {
	store  fleet.Shelf
	name   string
	memory *memory[V]
	logger *slog.Logger // nil for the default

	down   atomic.Bool
	warned sync.Once
}

// claim sorts led into the flights whose results the store had, those that the
// caller must issue, and those that another server is issuing.
func (s *shelf[V]) claim(owner string, keys []Key, led []*flight[V]) (found, mine, busy []*flight[V]) {
	slots := s.exchange(owner, keys, led, func(*flight[V]) fleet.Slot {
		return fleet.Slot{Op: fleet.Claim, Life: claimLife}
	})
	for _, f := range led {
		var taken bool
		if len(keys[f.index]) > 0 {
			taken, slots = slots[0].Busy, slots[1:]
		}
		switch {
		case f.settled:
			found = append(found, f)
		case taken:
			busy = append(busy, f)
		default:
			mine = append(mine, f)
		}
	}
	return found, mine, busy
}

// publish stores the results of led that can be reused, and releases the other claims.
func (s *shelf[V]) publish(owner string, keys []Key, led []*flight[V]) {
	now := s.memory.now()
	s.exchange(owner, keys, led, func(f *flight[V]) fleet.Slot {
		life := s.memory.usableFor(f.result.Expires, now)
		if f.result.Err != nil || life == 0 {
			return fleet.Slot{Op: fleet.Release}
		}
		value, err := json.Marshal(&f.result.Value)
		if err != nil {
			s.warn(err)
			return fleet.Slot{Op: fleet.Release}
		}
		return fleet.Slot{Op: fleet.Put, Life: life, Record: fleet.Record{Value: value, Expires: f.result.Expires}}
	})
}

// exchange sends the store a slot for each flight that has a key, and returns the
// slots. A value that is there already becomes the flight's result, in place of
// any other, so that all servers hand out the first that was stored.
func (s *shelf[V]) exchange(owner string, keys []Key, led []*flight[V], slotFor func(*flight[V]) fleet.Slot) []fleet.Slot {
	call := fleet.ShelfCall{Owner: owner, Until: s.memory.now().Add(s.memory.minLife)}
	var sent []*flight[V]
	for _, f := range led {
		if k := keys[f.index]; len(k) > 0 {
			slot := slotFor(f)
			slot.Key = key.New(k)
			call.Slots, sent = append(call.Slots, slot), append(sent, f)
		}
	}
	if len(sent) == 0 {
		return nil
	}
	s.store.Apply(&call)
	s.noteOutage()
	for i, slot := range call.Slots {
		if slot.Found == nil {
			continue
		}
		r := Result[V]{Expires: slot.Found.Expires}
		if err := json.Unmarshal(slot.Found.Value, &r.Value); err != nil {
			s.warn(err)
			continue
		}
		sent[i].result, sent[i].settled = r, true
	}
	return call.Slots
}

// noteOutage tells the operator, once, when an outage begins or ends.
func (s *shelf[V]) noteOutage() {
	err := s.store.Outage()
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
