package storetest

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fakestore"
)

type change = func(time.Time, [][]byte) []ratelimit.Write

// editWrites returns a store that changes each write before it makes it.
func editWrites(good ratelimit.Store, edit func(*ratelimit.Write)) fakestore.Func {
	return func(ctx context.Context, keys []string, change change) error {
		return good.Update(ctx, keys, func(now time.Time, values [][]byte) []ratelimit.Write {
			writes := slices.Clone(change(now, values))
			for i := range writes {
				edit(&writes[i])
			}
			return writes
		})
	}
}

func TestEachKindOfBrokenStoreFails(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(good ratelimit.Store) fakestore.Func
		fails []string
	}{
		"none": {func(good ratelimit.Store) fakestore.Func { return good.Update }, nil},
		"values are text": {func(good ratelimit.Store) fakestore.Func {
			return editWrites(good, func(w *ratelimit.Write) { w.Value = bytes.ToValidUTF8(w.Value, []byte("?")) })
		}, []string{"values come back as they were written", "limiters share one count", "caches issue once"}},
		"nothing expires": {func(good ratelimit.Store) fakestore.Func {
			return editWrites(good, func(w *ratelimit.Write) { w.TTL = 1000 * time.Hour })
		}, []string{"a value lasts for its TTL"}},
		"a TTL is rounded down": {func(good ratelimit.Store) fakestore.Func {
			return editWrites(good, func(w *ratelimit.Write) { w.TTL = w.TTL.Truncate(time.Second) })
		}, []string{"a value lasts for its TTL"}},
		"every write goes to the first key": {func(good ratelimit.Store) fakestore.Func {
			return editWrites(good, func(w *ratelimit.Write) { w.Index = 0 })
		}, []string{"only the keys of writes change", "an update may have many keys"}},
		"keys ignore case": {func(good ratelimit.Store) fakestore.Func {
			return func(ctx context.Context, keys []string, change change) error {
				return good.Update(ctx, strings.Split(strings.ToLower(strings.Join(keys, "\n")), "\n"), change)
			}
		}, []string{"values come back as they were written"}},
		"the clock counts seconds": {func(good ratelimit.Store) fakestore.Func {
			return func(ctx context.Context, keys []string, change change) error {
				return good.Update(ctx, keys, func(now time.Time, values [][]byte) []ratelimit.Write {
					return change(now.Truncate(time.Second), values)
				})
			}
		}, []string{"the clock runs"}},
		"the write does not check the read": {func(good ratelimit.Store) fakestore.Func {
			return func(ctx context.Context, keys []string, change change) error {
				writes := change(read(good, keys))
				time.Sleep(time.Millisecond)
				return good.Update(ctx, keys, func(time.Time, [][]byte) []ratelimit.Write { return writes })
			}
		}, []string{"updates are atomic", "limiters share one count", "caches issue once"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				good := new(fakestore.Store)
				// A goroutine that waits for a mutex stops fake time, so change must not sleep under one.
				turn := make(chan struct{}, 1)
				store := c.spoil(fakestore.Func(func(ctx context.Context, keys []string, change change) error {
					turn <- struct{}{}
					defer func() { <-turn }()
					return good.Update(ctx, keys, change)
				}))
				var failed []string
				for _, check := range checks {
					if check.run(newSubject(t.Context(), func() ratelimit.Store { return store })) != nil {
						failed = append(failed, check.name)
					}
				}
				assert.Subset(t, failed, c.fails)
				assert.Equal(t, c.fails == nil, failed == nil, failed)
			})
		})
	}
}

func read(store ratelimit.Store, keys []string) (now time.Time, values [][]byte) {
	_ = store.Update(context.Background(), keys, func(at time.Time, found [][]byte) []ratelimit.Write {
		now, values = at, found
		return nil
	})
	return now, values
}
