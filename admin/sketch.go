package admin

import (
	"cmp"
	"net/url"
	"slices"
	"sync"

	"github.com/ratelimit/ratelimit"
)

const (
	// sketchSize is how many keys are counted at once, and keysKept how many of them a minute keeps.
	sketchSize, keysKept = 512, 20

	// maxKeyBytes is the longest key that is listed.
	maxKeyBytes = 256
)

// A refusal says how often one key was refused.
type refusal struct {
	Key     string `json:"key"` // its parts, as in the query of a URL
	Refused int64  `json:"refused"`
	basis
}

// A basis is the limit under which a key was last refused, overrides aside. Nothing else tells
// the page whether the key's draws bring a limit. It is zero if that is unknown.
type basis struct {
	Drawn ratelimit.Limit `json:"limit,omitzero"`
	Base  bool            `json:"base,omitempty"` // it was the bucket's own
}

func basisOf(e *ratelimit.Event, first string) basis {
	limit := e.Quota().Limit
	if limit != e.Bucket.Limit(first) {
		return basis{Drawn: limit}
	}
	return basis{Base: limit == e.Bucket.BaseLimit()}
}

// keyQuery returns the Key of a [refusal] for the parts of a key.
func keyQuery(parts []string) string { return url.Values{"key": parts}.Encode() }

// mostRefused sorts all, and returns its first n.
func mostRefused(all []refusal, n int) []refusal {
	slices.SortFunc(all, func(a, b refusal) int { return cmp.Or(cmp.Compare(b.Refused, a.Refused), cmp.Compare(a.Key, b.Key)) })
	return slices.Clone(all[:min(len(all), n)])
}

// A sketch finds the keys that are refused most, in bounded memory, by the method of Misra and Gries.
// Its counts are exact up to sketchSize keys. Beyond that a count may be too low, but a key that has
// more than one in sketchSize of the refusals is never missed.
type sketch struct {
	mu       sync.Mutex
	counters map[string]*counter
}

type counter struct {
	refusal       // as far as it has been booked
	latest  int64 // refusals since then
	weight  int64 // its refusals, less those of keys that found no room
}

func (s *sketch) add(e *ratelimit.Event) {
	parts, size := e.Key(), 0
	for _, part := range parts {
		size += len(part) + 1
	}
	if size > maxKeyBytes+1 {
		return
	}
	key, under := keyQuery(parts), basisOf(e, parts[0])

	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.counters[key]
	if c == nil {
		if c = s.makeRoom(key); c == nil {
			return
		}
	}
	c.latest, c.weight, c.basis = c.latest+1, c.weight+1, cmp.Or(under, c.basis)
}

// makeRoom returns a new counter for key. If there is no room, it takes one from each weight instead, and returns nil.
func (s *sketch) makeRoom(key string) *counter {
	if s.counters == nil {
		s.counters = map[string]*counter{}
	}
	if len(s.counters) < sketchSize {
		s.counters[key] = &counter{refusal: refusal{Key: key}}
		return s.counters[key]
	}
	for other, c := range s.counters {
		if c.weight--; c.weight == 0 {
			delete(s.counters, other)
		}
	}
	return nil
}

// book adds the latest refusals to those of the minute, which may be a new one, and returns its most refused keys.
func (s *sketch) book(newMinute bool) []refusal {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]refusal, 0, len(s.counters))
	for key, c := range s.counters {
		if newMinute {
			c.Refused, c.weight = 0, c.latest
		}
		if c.Refused, c.latest = c.Refused+c.latest, 0; c.Refused == 0 {
			delete(s.counters, key)
		} else {
			all = append(all, c.refusal)
		}
	}
	return mostRefused(all, keysKept)
}
