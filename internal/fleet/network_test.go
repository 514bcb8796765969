package fleet_test

import (
	"context"
	"errors"
	"hash/fnv"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fakestore"
)

// A span is a stretch of time, counted from the start of a simulation.
type span struct{ from, to time.Duration }

func (s span) has(t time.Duration) bool { return s.from <= t && t < s.to }

// A fault is what is wrong with the store during a span.
type fault struct {
	span
	kind faultKind
}

type faultKind int

const (
	stall     faultKind = iota // commands wait for its end, which comes within the timeout
	freeze                     // the same, but for longer
	refuse                     // commands fail at once
	blackHole                  // commands and replies are lost, and nothing says so
)

// A network is a store and the way to it. All that it does follows from its seed and the time.
type network struct {
	store   fakestore.Store
	began   time.Time
	seed    uint64
	latency time.Duration // the longest round trip
	loss    float64       // the share of replies whose connection breaks instead
	sharded bool
	faults  []fault

	// drops makes the store lose the keys that contain this text, to break the library on purpose.
	drops string
}

func (n *network) now() time.Duration { return time.Since(n.began) }

func (n *network) faultNow() (fault, bool) {
	at := slices.IndexFunc(n.faults, func(f fault) bool { return f.has(n.now()) })
	if at < 0 {
		return fault{}, false
	}
	return n.faults[at], true
}

// A connection is one server's way to the store.
type connection struct {
	*network
	id   uint64
	dead atomic.Bool // its server has stopped
}

func (c *connection) Settings() (s ratelimit.StoreSettings) {
	if c.sharded {
		s.Node = func(group string) string { return string('a' + group[0]%2) }
	}
	return s
}

var errRefused = errors.New("refused")

func (c *connection) Update(ctx context.Context, keys []string, change change) error {
	if c.dead.Load() {
		return errRefused
	}
	group := fnv.New64()
	_, _ = io.WriteString(group, keys[0][:strings.IndexByte(keys[0], '}')])
	random := rand.New(rand.NewPCG(c.seed+c.id<<32, uint64(c.now())^group.Sum64()))
	travel := func() { time.Sleep(time.Duration(random.Int64N(int64(c.latency/2))) + 1) }
	lost := func() error {
		<-ctx.Done()
		return ctx.Err()
	}

	travel()
	switch f, faulty := c.faultNow(); {
	case faulty && f.kind == refuse:
		return errRefused
	case faulty && f.kind == blackHole:
		return lost()
	case faulty:
		time.Sleep(f.to - c.now() + time.Duration(random.Int64N(1000)))
	}
	_ = c.store.Update(ctx, keys, func(now time.Time, values [][]byte) []ratelimit.Write {
		return slices.DeleteFunc(change(now, values), func(w ratelimit.Write) bool { return c.drops != "" && strings.Contains(keys[w.Index], c.drops) })
	})
	travel()
	switch f, faulty := c.faultNow(); {
	case faulty && f.kind == blackHole:
		return lost()
	case faulty && f.kind == refuse || random.Float64() < c.loss:
		return io.EOF
	}
	return nil
}
