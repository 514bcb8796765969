package fleet_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

var seeds = flag.Int("seeds", 300, "how many fleets TestSimulatedFleets runs")

const (
	ms = time.Millisecond

	settled = 5 * time.Second // by when the servers have counted each other
	runFor  = 14 * time.Second
	keys    = 3 // of each bucket
)

// The buckets of a simulation.
const (
	quota   = iota // refills too slowly to matter, so an outage splits it
	rate           // fills within a minute, so it stays whole; its limit changes
	loans          // like quota, but batched
	places         // for calls in flight
	guesses        // has a lockout
	buckets
)

const (
	firstLockout, longestLockout = time.Second, time.Minute

	holdFor = time.Second // the hold of a call that waits for a place
)

var bucketNames = [buckets]string{"quota", "rate", "loans", "places", "guesses"}

// A style is the kinds of limit that a simulation's buckets have, and the calls that it makes.
type style struct {
	quota, loans func(burst int) ratelimit.Limit
	drawn        bool               // each draw brings the quota's limit
	rates        [2]ratelimit.Limit // the first has the larger burst and the faster rate
	sliding      bool               // the rates are sliding windows
	chains       [][]int
}

func slowly(burst int) ratelimit.Limit { return ratelimit.PerDay(1).WithBurst(burst) }

var (
	continuous = style{
		quota: slowly, loans: slowly,
		rates:  [2]ratelimit.Limit{ratelimit.PerSecond(6).WithBurst(9), ratelimit.PerSecond(4).WithBurst(5)},
		chains: [][]int{{quota}, {quota}, {rate}, {loans}, {loans}, {rate, quota}, {quota, rate}},
	}
	calendar = style{
		quota: func(burst int) ratelimit.Limit { return ratelimit.PerMonth(burst).From(time.Unix(1e9, 0)) },
		loans: ratelimit.PerWeek, drawn: true, rates: continuous.rates,
		chains: [][]int{{quota}, {quota}, {loans}, {loans}, {rate, quota}, {places}, {guesses}},
	}
	sliding = style{
		quota: func(burst int) ratelimit.Limit { return ratelimit.PerDay(burst).SlidingWindow() },
		loans: slowly, sliding: true,
		rates:  [2]ratelimit.Limit{ratelimit.PerSecond(6).SlidingWindow(), ratelimit.PerSecond(4).SlidingWindow()},
		chains: [][]int{{quota}, {quota}, {rate}, {rate, quota}, {quota, rate}, {places}, {places, rate}, {guesses}},
	}
)

// A simulation is a fleet of servers in fake time, and the record of all that they decided. Its
// seed fixes the calls and the faults. Go still chooses the order of goroutines that are ready at one instant.
type simulation struct {
	*network
	style     *style
	size      int
	bursts    [buckets]int
	forgetful bool // each server restarts as an outage ends, and the record does not say so

	mu      sync.Mutex
	calls   []call
	servers []*process // every one that was ever started
}

// A process is a server from its start to its end.
type process struct {
	*ratelimit.Limiter
	life    span
	link    *connection
	buckets [buckets]*ratelimit.Bucket
}

// A call is a chain that a server decided.
type call struct {
	span
	server   *process
	draws    []draw
	allowed  bool
	fellBack bool
	err      error

	warned     bool
	reason     ratelimit.Reason
	retryAfter time.Duration

	// A call for places may be held, and keeps them for some time after it is admitted.
	hold, lasts time.Duration
}

type draw struct {
	bucket, key, cost int
	left              int // after the call, as its decision says
}

type callKey struct{}

func newSimulation(seed uint64) *simulation {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &simulation{size: 1 + random.IntN(20), network: &network{
		began: time.Now(), seed: seed, sharded: random.IntN(3) == 0,
		latency: []time.Duration{ms, 10 * ms, 120 * ms}[random.IntN(3)], loss: []float64{0, 0.02}[random.IntN(2)],
	}}
	s.style = [...]*style{&continuous, &calendar, &continuous, &sliding}[seed/2%4]
	s.bursts = [buckets]int{quota: 1 + random.IntN(40*s.size), loans: 400 + random.IntN(100*s.size), places: 1 + s.size/4}
	for at := settled; at < runFor-4*time.Second; at += 2500 * ms {
		at += time.Duration(random.IntN(1000)) * ms
		f := fault{span{at, at + time.Duration(random.IntN(200))*ms}, stall}
		if seed%2 == 1 && random.IntN(3) > 0 {
			f = fault{span{at, at + time.Duration(300+random.IntN(2500))*ms}, faultKind(1 + random.IntN(3))}
		}
		s.faults, at = append(s.faults, f), f.to
	}
	return s
}

func (s *simulation) start(id uint64) *process {
	p := &process{life: span{s.now(), time.Hour}, link: &connection{network: s.network, id: id}}
	p.Limiter = ratelimit.New(ratelimit.WithStore(p.link), quiet, ratelimit.WithObserver(func(e ratelimit.Event) {
		if c, ok := e.Context().Value(callKey{}).(*call); ok {
			c.fellBack = c.fellBack || e.Kind == ratelimit.EventFallback
			c.warned = c.warned || e.Kind == ratelimit.EventNearLimit
		}
	}))
	quotaLimit := s.style.quota(s.bursts[quota])
	if s.style.drawn {
		quotaLimit = ratelimit.PerSecond(1)
	}
	p.buckets = [buckets]*ratelimit.Bucket{
		p.Bucket(bucketNames[quota], quotaLimit, ratelimit.WarnAt(0.5)),
		p.Bucket(bucketNames[rate], s.style.rates[0]),
		p.Bucket(bucketNames[loans], s.style.loans(s.bursts[loans]), ratelimit.Batched()),
		p.Bucket(bucketNames[places], ratelimit.AtOnce(s.bursts[places])),
		p.Bucket(bucketNames[guesses], ratelimit.PerSecond(2), ratelimit.Lockout(firstLockout, longestLockout)),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.servers = append(s.servers, p)
	return p
}

// serve is one server's traffic, with its restarts and its changes of limit.
func (s *simulation) serve(id uint64) {
	random := rand.New(rand.NewPCG(s.seed, id+1))
	var calls sync.WaitGroup
	defer calls.Wait()
	time.Sleep(time.Duration(random.IntN(1e6)))
	p := s.start(id)
	for last := s.now(); s.now() < runFor; time.Sleep(time.Duration(random.Int64N(int64(200 * ms)))) {
		forgets := s.forgetful && slices.ContainsFunc(s.faults, func(f fault) bool { return last < f.to-200*ms && f.to-200*ms <= s.now() })
		if last = s.now(); forgets || random.IntN(60*s.size) == 0 {
			calls.Wait()
			if p.link.dead.Store(true); !forgets {
				p.life.to = s.now()
			}
			p = s.start(id)
		}
		if random.IntN(30) == 0 {
			_ = p.buckets[rate].SetLimit(s.style.rates[random.IntN(2)])
		}
		c := &call{server: p}
		for _, b := range s.style.chains[random.IntN(len(s.style.chains))] {
			c.draws = append(c.draws, draw{bucket: b, key: random.IntN(keys), cost: 1})
		}
		switch c.draws[0].bucket {
		case loans:
			c.draws[0].key, c.draws[0].cost = 0, 1+random.IntN(3)
		case places:
			c.hold, c.lasts = time.Duration(random.IntN(2))*holdFor, time.Duration(random.IntN(1500))*ms
		}
		calls.Go(func() { s.make(c) })
	}
}

func (s *simulation) drawOn(p *process, bucket, key int) ratelimit.Draw {
	draw := p.buckets[bucket].For(strconv.Itoa(key))
	if bucket == quota && s.style.drawn {
		return draw.Under(s.style.quota(s.bursts[quota]))
	}
	return draw
}

func (s *simulation) make(c *call) {
	var draws []ratelimit.Draw
	for _, d := range c.draws {
		draws = append(draws, s.drawOn(c.server, d.bucket, d.key).Cost(d.cost))
	}
	draws[0] = draws[0].HoldUpTo(c.hold)
	c.from = s.now()
	d, err := c.server.Take(context.WithValue(context.Background(), callKey{}, c), draws...)
	c.to, c.allowed, c.reason, c.retryAfter, c.err = s.now(), d.Allowed, d.Reason, d.RetryAfter, err
	for i, q := range d.Quotas() {
		c.draws[i].left = q.Remaining
	}
	if c.draws[0].bucket == places && d.Allowed {
		time.Sleep(c.lasts)
		c.err = c.server.Release(context.Background(), d)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, *c)
}

// run plays the simulation, and returns the promises that it broke.
func (s *simulation) run() (broken []string) {
	var servers sync.WaitGroup
	for id := range s.size {
		servers.Go(func() { s.serve(uint64(id)) })
	}
	servers.Wait()
	time.Sleep(3 * time.Second) // for what is still to be written back
	slices.SortFunc(s.calls, func(a, b call) int { return cmp.Compare(a.from, b.from) })

	var stored [buckets][keys]int
	reader := s.start(uint64(s.size))
	for b := range stored {
		for key := range stored[b] {
			d, _ := reader.Peek(context.Background(), s.drawOn(reader, b, key))
			stored[b][key] = d.Quotas()[0].Used
		}
	}
	for _, p := range s.servers {
		p.link.dead.Store(true)
	}
	time.Sleep(5 * time.Second) // for the goroutines that are on their way
	return s.judge(&stored)
}

func simulate(t *testing.T, seed uint64, spoil func(*simulation)) (s *simulation, broken []string) {
	t.Helper()
	synctest.Test(t, func(*testing.T) {
		s = newSimulation(seed)
		spoil(s)
		broken = s.run()
	})
	return s, broken
}

func TestSimulatedFleets(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			s, broken := simulate(t, seed, func(*simulation) {})
			assert.Empty(t, broken, "%d servers, %v away, sharded %v, loss %v, faults %v", s.size, s.latency, s.sharded, s.loss, s.faults)
		})
	}
}

func TestASimulationCatchesEachBrokenPart(t *testing.T) {
	drop := func(style *style, keys string) func(*simulation) {
		return func(s *simulation) { s.style, s.drops = style, keys }
	}
	for promise, spoil := range map[string]func(*simulation){
		"shares":            drop(&continuous, "#servers"),
		"once":              drop(&continuous, "#trip"),
		"write-back":        func(s *simulation) { s.forgetful = true },
		"exact: quota":      drop(&calendar, "}:quota"),
		"exact: loans":      drop(&calendar, "}:loans"),
		"warning":           drop(&calendar, "}:quota"),
		"exact: the store":  drop(&sliding, "}~:rate"),
		"write-back: quota": drop(&sliding, "}~:quota"),
		"places":            drop(&sliding, "}="),
		"lockout":           drop(&sliding, "}^"),
	} {
		caught := false
		for seed := uint64(0); seed < 40 && !caught; seed++ {
			_, broken := simulate(t, seed, spoil)
			caught = slices.ContainsFunc(broken, func(text string) bool { return strings.HasPrefix(text, promise) })
		}
		assert.True(t, caught, promise)
	}
}
