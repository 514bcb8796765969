package main

import (
	"net"
	"os/exec"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// A redisContest is one row of the comparison on Redis.
type redisContest struct {
	name                   string
	callers, buckets, keys int
	batched, refused, far  bool
}

var redisContests = []redisContest{
	{name: "Redis, 1 caller, one bucket", callers: 1, buckets: 1, keys: 10_000},
	{name: "Redis, 8 callers, one bucket", callers: 8, buckets: 1, keys: 10_000},
	{name: "Redis, 64 callers, one bucket", callers: 64, buckets: 1, keys: 10_000},
	{name: "Redis, 1 caller, three buckets", callers: 1, buckets: 3, keys: 10_000},
	{name: "Redis, 64 callers, three buckets", callers: 64, buckets: 3, keys: 10_000},
	{name: "Redis 5 ms away, 512 callers", callers: 512, buckets: 1, keys: 10_000, far: true},
	{name: "Redis, 64 callers, one refused key", callers: 64, buckets: 1, keys: 1, refused: true},
	{name: "Redis, 64 callers, `Batched`, one key", callers: 64, buckets: 1, keys: 1, batched: true},
}

// limit returns the count and the period of each of the row's buckets.
func (c redisContest) limit() (int, time.Duration) {
	switch {
	case c.refused:
		return 1, 24 * time.Hour
	case c.keys == 1:
		return hotCount, period
	}
	return spreadCount, period
}

func (c redisContest) subjects(addr string) (subjects []subject) {
	keys := addresses(c.keys)
	for _, entrant := range append(slices.Clone(redisEntrants), bareCounter) {
		subjects = append(subjects, func() (func() op, func()) {
			admin := redis.NewClient(&redis.Options{Addr: addr})
			defer admin.Close()
			ok(admin.FlushAll(ctx).Err())
			take, done := entrant.open(c, addr)
			take(keys[0]) // the one call that a refused key admits
			call := cycle(take, keys, !c.refused)
			warm := plan{procs: 2, callers: max(c.callers, 64), calls: max(scaled(12_800), c.callers)}
			warm.time(c.name, shared(func() op { return call }))
			return func() op { return call }, done
		})
	}
	if *alone {
		return subjects[:1]
	}
	return subjects
}

func freeAddr() string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	defer l.Close()
	return l.Addr().String()
}

func startRedis() (addr string, stop func()) {
	addr = freeAddr()
	_, port, _ := net.SplitHostPort(addr)
	return addr, startListener(addr, exec.Command("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""))
}

// startListener starts a process, and waits until it listens on addr.
func startListener(addr string, cmd *exec.Cmd) (stop func()) {
	ok(cmd.Start())
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if conn, err := net.Dial("tcp", addr); err == nil {
			ok(conn.Close())
			break
		}
	}
	return func() {
		ok(cmd.Process.Kill())
		_ = cmd.Wait() // reports the kill
	}
}

func redisTable(selected func(string) bool) string {
	t := newTable("Work", "ratelimit", "p50, p99", "Fastest peer", "Its p50, p99", "Ratio", "Ratio on 2 cores", "Ratio to a bare counter")
	for _, c := range redisContests {
		if selected(c.name) {
			c.run(t)
		}
	}
	return t.String()
}

func (c redisContest) run(t *table) {
	addr, stop := startRedis()
	defer stop()
	if c.far {
		addr, stop = startRelay(addr)
		defer stop()
	}
	var names []string
	for _, entrant := range redisEntrants {
		names = append(names, entrant.name)
	}
	p := plan{procs: 1, callers: c.callers, duration: 500 * time.Millisecond, latency: true}
	one := race(c.name, p, c.subjects(addr)...)
	two := one
	if p.procs = 2; !*alone {
		two = race(c.name, p, c.subjects(addr)...)
	}
	libraries := min(len(names), len(one))
	name, peer := fastest(names, one[:libraries])
	_, peerOnTwo := fastest(names, two[:libraries])
	t.row(c.name, perSecond(1e9/one[0].ns), one[0].waits(), perSecond(1e9/peer.ns)+" ("+name+")", peer.waits(),
		chart(c.name, peer.ns/one[0].ns), times(peerOnTwo.ns/two[0].ns), times(one[len(one)-1].ns/one[0].ns))
}
