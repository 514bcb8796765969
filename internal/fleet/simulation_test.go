package fleet_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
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
	quota = iota // refills too slowly to matter, so an outage splits it
	rate         // fills within a minute, so it stays whole; its limit changes
	loans        // like quota, but batched
	buckets
)

var (
	bucketNames = [buckets]string{"quota", "rate", "loans"}

	// The first has the larger burst and the faster rate.
	rateLimits = [2]ratelimit.Limit{ratelimit.PerSecond(6).WithBurst(9), ratelimit.PerSecond(4).WithBurst(5)}
)

// A simulation is a fleet of servers in fake time, and the record of all that they decided. Its
// seed fixes the calls and the faults. Go still chooses the order of goroutines that are ready at one instant.
type simulation struct {
	*network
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
	s.bursts = [buckets]int{1 + random.IntN(40*s.size), rateLimits[0].Burst(), 400 + random.IntN(100*s.size)}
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
		if c, ok := e.Context().Value(callKey{}).(*call); ok && e.Kind == ratelimit.EventFallback {
			c.fellBack = true
		}
	}))
	slowly := ratelimit.Per(1, 24*time.Hour).WithBurst
	p.buckets = [buckets]*ratelimit.Bucket{
		p.Bucket(bucketNames[quota], slowly(s.bursts[quota])),
		p.Bucket(bucketNames[rate], rateLimits[0]),
		p.Bucket(bucketNames[loans], slowly(s.bursts[loans]), ratelimit.Batched()),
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
			_ = p.buckets[rate].SetLimit(rateLimits[random.IntN(2)])
		}
		c := &call{server: p}
		for _, b := range [][]int{{quota}, {quota}, {rate}, {loans}, {loans}, {rate, quota}, {quota, rate}}[random.IntN(7)] {
			c.draws = append(c.draws, draw{bucket: b, key: random.IntN(keys), cost: 1})
		}
		if c.draws[0].bucket == loans {
			c.draws[0].key, c.draws[0].cost = 0, 1+random.IntN(3)
		}
		calls.Go(func() { s.make(c) })
	}
}

func (s *simulation) make(c *call) {
	var draws []ratelimit.Draw
	for _, d := range c.draws {
		draws = append(draws, c.server.buckets[d.bucket].For(strconv.Itoa(d.key)).Cost(d.cost))
	}
	c.from = s.now()
	d, err := c.server.Take(context.WithValue(context.Background(), callKey{}, c), draws...)
	c.to, c.allowed, c.err = s.now(), d.Allowed, err
	for i, q := range d.Quotas() {
		c.draws[i].left = q.Remaining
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
			d, _ := reader.Peek(context.Background(), reader.buckets[b].For(strconv.Itoa(key)))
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
	for promise, spoil := range map[string]func(*simulation){
		"shares":     func(s *simulation) { s.drops = "#servers" },
		"once":       func(s *simulation) { s.drops = "#trip" },
		"write-back": func(s *simulation) { s.forgetful = true },
	} {
		caught := false
		for seed := uint64(0); seed < 40 && !caught; seed++ {
			_, broken := simulate(t, seed, spoil)
			caught = slices.ContainsFunc(broken, func(text string) bool { return text[:len(promise)] == promise })
		}
		assert.True(t, caught, promise)
	}
}
