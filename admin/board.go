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
	// historyTTL is how long the store keeps a server's history, and the server's entry in the roster.
	historyTTL = (recentMinutes + 2) * time.Minute

	// maxServers is the most servers that the roster can have. One Update cannot read more histories than that.
	maxServers = 2000
)

// A board is the part of the store in which servers publish their histories for each other. Each server
// writes a value of its own, so those writes never conflict and are safe to repeat. One more value, the
// roster, names all the servers. docs/internals/stored-format.md describes both kinds of value.
type board struct {
	store     ratelimit.Store
	rosterKey string
	id        string
	timeout   time.Duration
	renewedAt time.Time // when this server last renewed its entry in the roster
}

// A roster maps each server's ID to the Unix second at which the server last renewed its entry.
type roster map[string]int64

func newBoard(store ratelimit.Store) *board {
	if store == nil {
		return nil
	}
	s := store.Settings()
	return &board{
		store: store, rosterKey: s.Prefix + "v1:{0000}#admin.1", id: rand.Text()[:16],
		timeout: cmp.Or(s.Timeout, 500*time.Millisecond) + 2*time.Second, // long enough to open a new connection
	}
}

// historyKey returns the name under which the store keeps a server's history.
func (b *board) historyKey(id string) string { return b.rosterKey + ":" + id }

// publish writes this server's history to the store, and renews its entry in the roster once a minute.
// Only one goroutine at a time may call it.
func (b *board) publish(h history) error {
	ctx, cancel := context.WithTimeout(context.Background(), b.timeout)
	defer cancel()
	text, _ := json.Marshal(h) // only an invalid limit could fail, and h has none
	lost := false
	err := b.store.Update(ctx, []string{b.historyKey(b.id)}, func(_ time.Time, values [][]byte) []ratelimit.Write {
		lost = len(values[0]) == 0 // a store that has lost the history may have lost the roster too
		return []ratelimit.Write{{Value: text, TTL: historyTTL}}
	})
	if err != nil || !lost && time.Since(b.renewedAt) < time.Minute {
		return err
	}
	b.renewedAt = time.Time{}
	err = b.store.Update(ctx, []string{b.rosterKey}, func(now time.Time, values [][]byte) []ratelimit.Write {
		servers := parseRoster(values[0], now)
		if len(servers) < maxServers || servers[b.id] != 0 {
			servers[b.id] = now.Unix()
		}
		text, _ := json.Marshal(servers)
		return []ratelimit.Write{{Value: text, TTL: historyTTL}}
	})
	if err == nil {
		b.renewedAt = time.Now()
	}
	return err
}

// parseRoster decodes a stored roster, and leaves out the servers whose entries have expired.
func parseRoster(value []byte, now time.Time) roster {
	var stored roster
	_ = json.Unmarshal(value, &stored) // a missing or damaged roster counts as empty
	servers := roster{}
	for id, renewed := range stored {
		if now.Sub(time.Unix(renewed, 0)) < historyTTL {
			servers[id] = renewed
		}
	}
	return servers
}

// others returns the histories of the other servers.
func (b *board) others(ctx context.Context) (all []history, _ error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	var servers roster
	err := b.store.Update(ctx, []string{b.rosterKey}, func(now time.Time, values [][]byte) []ratelimit.Write {
		servers = parseRoster(values[0], now)
		return nil
	})
	if delete(servers, b.id); err != nil || len(servers) == 0 {
		return nil, err
	}
	keys := slices.Collect(maps.Keys(servers))
	for i, id := range keys {
		keys[i] = b.historyKey(id)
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
