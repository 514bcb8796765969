package main

import (
	"log"
	"slices"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit"
)

// A laterClock is the system's clock, some time ahead.
type laterClock struct{ by time.Duration }

func (c *laterClock) Now() time.Time                       { return time.Now().Add(c.by) }
func (*laterClock) After(d time.Duration) <-chan time.Time { return time.After(d) }

// pauseTable times each call while a table grows to its bound, forgets keys there,
// and shrinks again. The times include what the system and the collector add.
func pauseTable(selected func(string) bool) string {
	t := newTable("While the table", "p99.99", "Slowest call, median run", "Slowest call, worst run")
	if !selected("") {
		return ""
	}
	million := scaled(1_000_000)
	phases := []struct {
		name     string
		from, to int // the numbers of its keys
		by       time.Duration
	}{
		{"grows to 1,000,000 keys", 0, million, 0},
		{"takes 2,000,000 more, at its bound", million, 3 * million, 0},
		{"shrinks again", 0, million / 10, 24 * time.Hour},
	}
	tails, slowest := make([][]time.Duration, len(phases)), make([][]time.Duration, len(phases))
	for range rounds() {
		c := new(laterClock)
		b := ratelimit.New(ratelimit.WithClock(c)).Bucket("b", ratelimit.PerHour(5))
		for i, phase := range phases {
			c.by = phase.by
			took := make([]time.Duration, phase.to-phase.from)
			for j := range took {
				key := strconv.Itoa(phase.from + j)
				start := time.Now()
				if !b.Allow(key) {
					log.Panic("a new key was refused")
				}
				took[j] = time.Since(start)
			}
			slices.Sort(took)
			tails[i], slowest[i] = append(tails[i], took[len(took)*9999/10_000]), append(slowest[i], took[len(took)-1])
		}
	}
	for i, phase := range phases {
		slices.Sort(tails[i])
		slices.Sort(slowest[i])
		t.row(phase.name, nanoseconds(float64(tails[i][rounds()/2])),
			nanoseconds(float64(slowest[i][rounds()/2])), nanoseconds(float64(slowest[i][rounds()-1])))
	}
	return t.String()
}
