package fleet_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/conformance"
	"github.com/ratelimit/ratelimit/internal/fakestore"
)

type change = func(time.Time, [][]byte) []ratelimit.Write

var quiet = ratelimit.WithLogger(slog.New(slog.DiscardHandler))

func subject(store func(now func() time.Time) ratelimit.Store, opts ...ratelimit.Option) conformance.Subject {
	return conformance.Subject{Resolution: time.Microsecond, Fresh: func(_ conformance.T, now func() time.Time) []ratelimit.Option {
		return append([]ratelimit.Option{ratelimit.WithStore(store(now)), quiet}, opts...)
	}}
}

var (
	oneNode = subject(func(now func() time.Time) ratelimit.Store { return &fakestore.Store{Now: now} }, ratelimit.WithFailClosed())

	manyNodes = subject(func(now func() time.Time) ratelimit.Store {
		return &fakestore.Store{Now: now, Node: func(group string) string { return group }}
	}, ratelimit.WithFailClosed())

	// oneKeyAtATime is a store as it is while its keys move between nodes.
	oneKeyAtATime = subject(func(now func() time.Time) ratelimit.Store {
		store := &fakestore.Store{Now: now}
		return fakestore.Func(func(ctx context.Context, keys []string, change change) error {
			if len(keys) > 1 {
				return ratelimit.ErrNotTogether
			}
			return store.Update(ctx, keys, change)
		})
	}, ratelimit.WithFailClosed())

	absent = subject(func(func() time.Time) ratelimit.Store {
		return fakestore.Func(func(context.Context, []string, change) error { return errors.New("absent") })
	})
)

func TestAStoreConformsThroughUpdateAlone(t *testing.T) {
	oneKeyAtATime.InPieces = true
	for name, s := range map[string]conformance.Subject{"one node": oneNode, "many nodes": manyNodes, "one key at a time": oneKeyAtATime} {
		t.Run(name, func(t *testing.T) { conformance.Run(t, s) })
	}
}

func TestAStoreAgreesWithMemory(t *testing.T) { conformance.Agree(t, conformance.Memory, oneNode) }

func TestAServerThatIsAloneDecidesInAnOutageAsItsStoreWould(t *testing.T) {
	absent.Restless = true
	conformance.Agree(t, absent, oneNode)
}
