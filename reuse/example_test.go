package reuse_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fakestore"
	"github.com/ratelimit/ratelimit/reuse"
)

// The bucket has one token. The second viewer is refused, but the first viewer's repeat is still served.
func Example() {
	ctx := context.Background()
	playback := ratelimit.New().Bucket("playback", ratelimit.PerHour(1))
	tickets := reuse.New[string](5 * time.Minute)

	for _, viewer := range []string{"v1", "v2", "v1"} {
		ticket, err := tickets.Get(ctx, reuse.Key{"acme", viewer}, func(context.Context) (string, time.Time, error) {
			if !playback.Allow("acme") {
				return "", time.Time{}, errors.New("rate limited")
			}
			return "ticket for " + viewer, time.Now().Add(15 * time.Minute), nil
		})
		fmt.Printf("%q %v\n", ticket, err)
	}
	// Output:
	// "ticket for v1" <nil>
	// "" rate limited
	// "ticket for v1" <nil>
}

// The bucket has two tokens. The repeated key takes only one, so only the last key is refused.
func ExampleCache_GetBatch() {
	ctx := context.Background()
	l := ratelimit.New()
	playback := l.Bucket("playback", ratelimit.PerHour(2))
	tickets := reuse.New[string](5 * time.Minute)

	keys := []reuse.Key{{"acme", "e1"}, {"acme", "e1"}, {"acme", "e2"}, {"acme", "e3"}}
	results := tickets.GetBatch(ctx, keys, func(ctx context.Context, indexes []int) ([]reuse.Result[string], error) {
		draws := make([]ratelimit.Draw, len(indexes))
		for i, index := range indexes {
			draws[i] = playback.For(keys[index][0])
		}
		decisions, err := l.TakeBatch(ctx, draws...)
		issued := make([]reuse.Result[string], len(decisions))
		for i, d := range decisions {
			if d.Allowed {
				issued[i].Value, issued[i].Expires = "ticket for "+keys[indexes[i]][1], time.Now().Add(15*time.Minute)
			} else {
				issued[i].Err = errors.New("rate limited")
			}
		}
		return issued, err
	})

	for _, r := range results {
		fmt.Printf("%q %v\n", r.Value, r.Err)
	}
	// Output:
	// "ticket for e1" <nil>
	// "ticket for e1" <nil>
	// "ticket for e2" <nil>
	// "" rate limited
}

// A ticket lasts 15 minutes, and is reused while it has at least 5 left.
func ExampleWithClock() {
	mock := clock.NewMock()
	tickets := reuse.New[int](5*time.Minute, reuse.WithClock(mock))

	issued := 0
	for minute := 0; minute <= 12; minute += 6 {
		ticket, _ := tickets.Get(context.Background(), reuse.Key{"acme", "v1"}, func(context.Context) (int, time.Time, error) {
			issued++
			return issued, mock.Now().Add(15 * time.Minute), nil
		})
		fmt.Println("minute", minute, "ticket", ticket)
		mock.Add(6 * time.Minute)
	}
	// Output:
	// minute 0 ticket 1
	// minute 6 ticket 1
	// minute 12 ticket 2
}

// A cache with room for two values has forgotten the first by the time that it is asked for again.
func ExampleWithMaxValues() {
	tickets := reuse.New[int](0, reuse.WithMaxValues(2))

	issued := 0
	for _, viewer := range []string{"v1", "v2", "v3", "v1"} {
		ticket, _ := tickets.Get(context.Background(), reuse.Key{"acme", viewer}, func(context.Context) (int, time.Time, error) {
			issued++
			return issued, time.Now().Add(15 * time.Minute), nil
		})
		fmt.Println(viewer, ticket)
	}
	// Output:
	// v1 1
	// v2 2
	// v3 3
	// v1 4
}

// Two servers share one store, so both hand out the ticket that the first one issued.
func ExampleWithStore() {
	store := new(fakestore.Store) // in a real program, from package redisstore or sqlstore

	for _, server := range []string{"a", "b"} {
		tickets := reuse.New[string](5*time.Minute, reuse.WithStore(store, "tickets"))
		ticket, err := tickets.Get(context.Background(), reuse.Key{"acme", "v1"}, func(context.Context) (string, time.Time, error) {
			return "ticket from " + server, time.Now().Add(15 * time.Minute), nil
		})
		fmt.Printf("%s: %q %v\n", server, ticket, err)
	}
	// Output:
	// a: "ticket from a" <nil>
	// b: "ticket from a" <nil>
}
