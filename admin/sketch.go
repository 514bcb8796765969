package admin

import (
	"cmp"
	"net/url"
	"slices"
	"sync"

	"github.com/ratelimit/ratelimit"
)

const (
	// sketchSize is how many keys a sketch counts at once.
	sketchSize = 512

	// keysKept is how many of the most refused keys are kept for each minute.
	keysKept = 20

	// maxKeyBytes is the longest key that is listed.
	maxKeyBytes = 256
)

// A keyCount says how often one key was refused.
type keyCount struct {
	Key     string `json:"key"` // its parts, as in the query of a URL
	Refused int64  `json:"refused"`
	seenLimit
}

// A seenLimit records which limit applied when a key was last refused. That is the only way for the page
// to learn that a key's draws have their own limit, such as a plan. The zero value means that it is
// unknown, as when an override applied instead.
type seenLimit struct {
	Drawn ratelimit.Limit `json:"limit,omitzero"` // the draw's own limit, if it had one
	Base  bool            `json:"base,omitempty"` // the bucket's own limit applied
}

// limitSeenIn returns the limit under which the draw of e was refused.
func limitSeenIn(e *ratelimit.Event, firstPart string) seenLimit {
	limit := e.Quota().Limit
	if limit != e.Bucket.Limit(firstPart) {
		return seenLimit{Drawn: limit}
	}
	return seenLimit{Base: limit == e.Bucket.BaseLimit()}
}

// keyQuery returns the Key of a [keyCount] for the parts of a key.
func keyQuery(parts []string) string { return url.Values{"key": parts}.Encode() }

// mostRefused sorts all, and returns its first n.
func mostRefused(all []keyCount, n int) []keyCount {
	slices.SortFunc(all, func(a, b keyCount) int { return cmp.Or(cmp.Compare(b.Refused, a.Refused), cmp.Compare(a.Key, b.Key)) })
	return slices.Clone(all[:min(len(all), n)])
}

// A sketch finds the keys that are refused most, in bounded memory, by the method of Misra and Gries.
// Its counts are exact up to sketchSize keys. Beyond that a count may be too low, but a key that has
// more than one in sketchSize of the refusals is never missed.
type sketch struct {
	mu       sync.Mutex
	counters map[string]*counter
}

// A counter is one key's entry in a sketch.
type counter struct {
	keyCount       // in the latest minute, up to the last flush
	latest   int64 // refusals since the last flush
	weight   int64 // the key's claim to this entry, which is dropped at 0; see makeRoom
}

// add counts the refusal e, unless its key is too long to list.
func (s *sketch) add(e *ratelimit.Event) {
	parts, size := e.Key(), 0
	for _, part := range parts {
		size += len(part) + 1
	}
	if size > maxKeyBytes+1 {
		return
	}
	key, seen := keyQuery(parts), limitSeenIn(e, parts[0])

	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.counters[key]
	if c == nil {
		if c = s.makeRoom(key); c == nil {
			return
		}
	}
	c.latest, c.weight, c.seenLimit = c.latest+1, c.weight+1, cmp.Or(seen, c.seenLimit)
}

// makeRoom returns a new counter for key. If the sketch is full, it returns nil, and lowers every counter's
// weight by one instead. Keys that are seldom refused thus drop out, and leave room for the next key.
func (s *sketch) makeRoom(key string) *counter {
	if s.counters == nil {
		s.counters = map[string]*counter{}
	}
	if len(s.counters) < sketchSize {
		s.counters[key] = &counter{keyCount: keyCount{Key: key}}
		return s.counters[key]
	}
	for other, c := range s.counters {
		if c.weight--; c.weight == 0 {
			delete(s.counters, other)
		}
	}
	return nil
}

// flush adds the latest refusals to the minute's counts, and returns the minute's most refused keys.
// If newMinute is true, the counts start again from 0.
func (s *sketch) flush(newMinute bool) []keyCount {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]keyCount, 0, len(s.counters))
	for key, c := range s.counters {
		if newMinute {
			c.Refused, c.weight = 0, c.latest
		}
		if c.Refused, c.latest = c.Refused+c.latest, 0; c.Refused == 0 {
			delete(s.counters, key)
		} else {
			all = append(all, c.keyCount)
		}
	}
	return mostRefused(all, keysKept)
}
