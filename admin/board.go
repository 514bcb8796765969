package admin

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	// life is how long the store keeps what a server has posted, and its place in the list.
	life = (recentMinutes + 2) * time.Minute

	// maxServers is the most servers that are listed, which is what one Update can read.
	maxServers = 2000
)

// A board is where servers post their histories. Each has a value of its own, so they never
// conflict over those, and a post can be repeated. A list names them all.
// docs/internals/stored-format.md lays the values out.
type board struct {
	store    ratelimit.Store
	listKey  string // a server's key is this, a colon and its ID
	id       string
	patience time.Duration
	listedAt time.Time // when this server last renewed its place in the list
}

// A list has the Unix second at which each server last renewed its place, by the server's ID.
type list map[string]int64

func newBoard(store ratelimit.Store) *board {
	if store == nil {
		return nil
	}
	s := store.Settings()
	return &board{
		store: store, listKey: s.Prefix + "v1:{0000}#admin.1", id: rand.Text()[:16],
		patience: cmp.Or(s.Timeout, 500*time.Millisecond) + 2*time.Second, // as for a call on a new connection
	}
}

// post writes the history of this server. Only one goroutine at a time may call it.
func (b *board) post(h history) error {
	ctx, cancel := context.WithTimeout(context.Background(), b.patience)
	defer cancel()
	text, _ := json.Marshal(h) // its limits are valid
	lost := false
	err := b.store.Update(ctx, []string{b.listKey + ":" + b.id}, func(_ time.Time, values [][]byte) []ratelimit.Write {
		lost = len(values[0]) == 0 // and then the list may be too
		return []ratelimit.Write{{Value: text, TTL: life}}
	})
	if err != nil || !lost && time.Since(b.listedAt) < time.Minute {
		return err
	}
	b.listedAt = time.Time{}
	err = b.store.Update(ctx, []string{b.listKey}, func(now time.Time, values [][]byte) []ratelimit.Write {
		servers := listIn(values[0], now)
		if len(servers) < maxServers || servers[b.id] != 0 {
			servers[b.id] = now.Unix()
		}
		text, _ := json.Marshal(servers)
		return []ratelimit.Write{{Value: text, TTL: life}}
	})
	if err == nil {
		b.listedAt = time.Now()
	}
	return err
}

// listIn returns the servers of a stored list that may still have a history.
func listIn(value []byte, now time.Time) list {
	var stored list
	_ = json.Unmarshal(value, &stored) // what is no list counts as an empty one
	servers := list{}
	for id, renewed := range stored {
		if now.Sub(time.Unix(renewed, 0)) < life {
			servers[id] = renewed
		}
	}
	return servers
}

// others returns the histories of the other servers.
func (b *board) others(ctx context.Context) (all []history, _ error) {
	ctx, cancel := context.WithTimeout(ctx, b.patience)
	defer cancel()
	var servers list
	err := b.store.Update(ctx, []string{b.listKey}, func(now time.Time, values [][]byte) []ratelimit.Write {
		servers = listIn(values[0], now)
		return nil
	})
	if delete(servers, b.id); err != nil || len(servers) == 0 {
		return nil, err
	}
	keys := slices.Collect(maps.Keys(servers))
	for i, id := range keys {
		keys[i] = b.listKey + ":" + id
	}
	err = b.store.Update(ctx, keys, func(_ time.Time, values [][]byte) []ratelimit.Write {
		all = nil
		for _, value := range values {
			var h history
			if _ = json.Unmarshal(value, &h); h != nil {
				all = append(all, h)
			}
		}
		return nil
	})
	return all, err
}
