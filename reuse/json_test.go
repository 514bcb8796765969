package reuse_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/big"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/fakestore"
	"github.com/ratelimit/ratelimit/reuse"
)

// fate says what becomes of a value that one server issues and another asks for.
func fate[V any](v V) (outcome string) {
	defer func() {
		if p := recover(); p != nil {
			outcome = fmt.Sprint(p)
		}
	}()
	var log strings.Builder
	store, issued := new(fakestore.Store), 0
	for range 2 {
		cache := reuse.New[V](0, reuse.WithStore(store, "c"), reuse.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		_, _ = cache.Get(context.Background(), reuse.Key{"k"}, func(context.Context) (V, time.Time, error) {
			issued++
			return v, time.Now().Add(time.Hour), nil
		})
	}
	return fmt.Sprintf("issued %d times %s", issued, log.String())
}

type (
	inner struct{ ID string }
	tree  struct{ Kids []*tree }
)

func TestAValueIsSharedWholeOrNotAtAll(t *testing.T) {
	for want, outcomes := range map[string][]string{
		"issued 1 times": {
			fate("text"), fate([]byte{0xff}), fate(time.Now()), fate(big.NewInt(7)), fate(json.RawMessage(`{ "a": "<" }`)), fate((*inner)(nil)),
			fate(map[netip.Addr]int{netip.IPv6Loopback(): 1}), fate(tree{[]*tree{{}, nil}}), fate(map[string]any{"a": []any{1.5, nil, "b"}}),
			fate(struct {
				inner
				At    time.Time
				Empty []int  `json:",omitempty"`
				Local func() `json:"-"`
			}{inner{"x"}, time.Now(), []int{}, func() {}}),
		},
		"would lose the field id": {fate(struct{ id string }{"x"}), fate([]map[string]*struct{ id int }{})},
		"use a concrete type":     {fate[fmt.Stringer](time.Second)},
		"JSON cannot hold":        {fate(make(chan int)), fate(struct{ F func() }{})},
		"does not survive JSON": {
			fate[any](7), fate("\xff"), fate(map[bool]int{true: 1}),
			fate(struct {
				time.Time
				ID string
			}{time.Now(), "lost"}),
		},
	} {
		for i, outcome := range outcomes {
			assert.Contains(t, outcome, want, i)
		}
	}
}
