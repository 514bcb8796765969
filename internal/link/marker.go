package link

import (
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/rule"
)

// A marker is a key that a trip writes atomically with its changes. One trip at a time uses it. Its
// value starts with the trip's sequence number, so an attempt that finds that number or a later one
// knows that it is a repeat. The rest of the value gives the result of the attempt that took
// effect.
type marker struct {
	owner string
	seq   int64
	whole string // its name in an unsharded store, where it need not be in the trip's group
}

func (ln *lane) takeMarker() *marker {
	last := len(ln.markers) - 1
	if last < 0 {
		return &marker{owner: "#trip:" + rand.Text()[:16], seq: 1}
	}
	m := ln.markers[last]
	ln.markers = ln.markers[:last]
	m.seq++
	return m
}

func (m *marker) name(l *Link, p *part, whole bool) string {
	if !whole {
		return l.inGroup(l.Group(p.keys[0]), m.owner)
	}
	if m.whole == "" {
		m.whole = l.inGroup(l.Group(p.keys[0]), m.owner)
	}
	return m.whole
}

// markerLife returns how long a node must keep a trip's marker. An unsharded store has only a few
// markers for each server, so they can be kept long enough to outlast most outages. A sharded store
// has markers in every group, so they must expire sooner.
func (l *Link) markerLife(n *node) time.Duration {
	if n.name == "" {
		return max(15*time.Minute, 4*l.timeout)
	}
	return max(10*time.Second, 4*l.timeout)
}

// markerHolds reports whether the marker of a trip that began at the given time is surely still there.
func markerHolds(began time.Time, life time.Duration) bool { return time.Since(began) < life*3/4 }

func markerValue(seq int64, run int) []byte { return rule.AppendNumbers(nil, seq, int64(run)) }

func readMarker(value []byte) (seq int64, run int) {
	if len(value) < 16 {
		return 0, 0
	}
	return rule.Number(value), int(max(rule.Number(value[8:]), 0))
}

// A Doubt stands for jobs that failed after they were sent, so the store may have carried them out.
// [Link.Resolve] finds out whether it did.
type Doubt struct {
	marker string // "" if there is no way to tell
	seq    int64
	began  time.Time
	life   time.Duration // of the marker
	fate   atomic.Int32  // once it is known
}

// A Fate is what became of the jobs of a [Doubt].
type Fate = int32

// The fates.
const (
	Unknown Fate = iota // it is too late to tell
	Void                // they have had no effect, and will have none
	Done                // they have taken effect
)

var unknowable = new(Doubt)

func (l *Link) newDoubt(t *trip, p *part) *Doubt {
	if p.seq == 0 {
		return unknowable
	}
	return &Doubt{marker: p.keys[p.count], seq: p.seq, began: t.began, life: l.markerLife(t.lane.node)}
}

// Resolve asks the store what became of the jobs of d. An error means that it gave no answer.
func (l *Link) Resolve(ctx context.Context, d *Doubt) (Fate, error) {
	if d.fate.Load() != Unknown || !markerHolds(d.began, d.life) {
		return d.fate.Load(), nil
	}
	j := &Job{Keys: []string{d.marker}, Task: TaskFunc(func(_ int64, marker Values) func() {
		switch seq, _ := readMarker(marker.Get(0)); {
		case seq == d.seq:
			return func() { d.fate.Store(Done) }
		case !markerHolds(d.began, d.life):
			return nil
		}
		marker.Set(0, markerValue(d.seq+1, 0), d.life) // stops an attempt that is still on its way
		return func() { d.fate.Store(Void) }
	})}
	l.Start(j)
	if err := l.Wait(ctx, j); err != nil && !errors.Is(err, ErrNotTogether) {
		return Unknown, err
	}
	return d.fate.Load(), nil
}
