// Package storetest checks that a [ratelimit.Store] keeps its contract.
//
//	func TestStore(t *testing.T) {
//		storetest.Run(t, func() ratelimit.Store { return mystore.New(db) })
//	}
//
// A store that passes gives a limiter the same decisions as any other.
package storetest

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
)

// Run checks a store against the contract of [ratelimit.Store], with a subtest for each part of it.
// Run calls connect several times. Each call must return a new store on the same data, as another
// server would have.
//
// Run takes a few seconds. It uses keys of its own under the store's prefix, and they all expire.
func Run(t *testing.T, connect func() ratelimit.Store) {
	t.Helper()
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) {
			if err := c.run(newSubject(t.Context(), connect)); err != nil {
				t.Error(err)
			}
		})
	}
}

var checks = []struct {
	name string
	run  func(*subject) error
}{
	{"values come back as they were written", valuesComeBack},
	{"only the keys of writes change", onlyWritesChange},
	{"an update may have many keys", manyKeys},
	{"the clock runs", theClockRuns},
	{"a value lasts for its TTL", valuesExpire},
	{"updates are atomic", updatesAreAtomic},
	{"limiters share one count", limitersShare},
	{"caches issue once", cachesShare},
}

// A subject is the store under test, as one check sees it.
type subject struct {
	ctx      context.Context
	connect  func() ratelimit.Store
	store    ratelimit.Store
	settings ratelimit.StoreSettings
	id       string // keeps this check's keys apart from all others
}

func newSubject(ctx context.Context, connect func() ratelimit.Store) *subject {
	store := connect()
	return &subject{ctx, connect, store, store.Settings(), rand.Text()}
}

// key returns the name of a key in a group, which is four hex digits.
func (s *subject) key(group, name string) string {
	return s.settings.Prefix + "v1:{" + group + "}#test:" + s.id + ":" + name
}

func (s *subject) read(keys ...string) (now time.Time, texts []string, err error) {
	texts = make([]string, len(keys))
	err = s.store.Update(s.ctx, keys, func(at time.Time, values [][]byte) []ratelimit.Write {
		now, texts = at, texts[:0]
		for _, value := range values {
			texts = append(texts, string(value))
		}
		return nil
	})
	return now, texts, err
}

func (s *subject) write(keys []string, writes ...ratelimit.Write) error {
	return s.store.Update(s.ctx, keys, func(time.Time, [][]byte) []ratelimit.Write { return writes })
}
