package forwarded

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync"
)

const (
	// crowdSize is how many distinct clients on one key show that a proxy is being mistaken for a
	// client.
	crowdSize = 100

	// maxKeys bounds the memory of Crowds to about 1 MB. At the bound, the key with
	// the fewest clients among evictionSample keys is forgotten.
	maxKeys        = 1024
	evictionSample = 8
)

// Crowds counts the distinct forwarded clients that end up on each key. The zero value is ready to use.
type Crowds struct {
	mu      sync.Mutex
	clients map[string][]uint64 // hashes
}

var seed = maphash.MakeSeed()

// Add notes that client was counted under key, and reports whether that key now has crowdSize
// clients.
func (c *Crowds) Add(key, client string) bool {
	hash := maphash.String(seed, client)
	c.mu.Lock()
	defer c.mu.Unlock()
	seen := c.clients[key]
	if len(seen) == crowdSize || slices.Contains(seen, hash) {
		return len(seen) == crowdSize
	}
	if c.clients == nil {
		c.clients = map[string][]uint64{}
	}
	if seen == nil && len(c.clients) == maxKeys {
		c.evict()
	}
	c.clients[strings.Clone(key)] = append(seen, hash)
	return len(seen)+1 == crowdSize
}

func (c *Crowds) evict() {
	victim, fewest, sampled := "", crowdSize+1, 0
	for key, seen := range c.clients { // starts at a random place
		if len(seen) < fewest {
			victim, fewest = key, len(seen)
		}
		if sampled++; sampled == evictionSample {
			break
		}
	}
	delete(c.clients, victim)
}
