package link

import (
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/rule"
)

// A marker is a key in the store that one trip at a time writes along with its changes. It
// starts with the trip's sequence number, so an attempt that finds that number or a later one
// knows that it is a repeat. The rest says what the first attempt came to.
type marker struct {
	owner string
	seq   int64
	whole string // its name in a store of one piece, where it need not follow the group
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

// MarkerLife returns how long the store must keep a trip's marker.
func (l *Link) MarkerLife() time.Duration { return max(10*time.Second, 4*l.timeout) }

// markerHolds reports whether the marker of a trip that began at the given time is surely still there.
func (l *Link) markerHolds(began time.Time) bool { return time.Since(began) < l.MarkerLife()*3/4 }

func markerValue(seq int64, run int) []byte { return rule.AppendNumbers(nil, seq, int64(run)) }

func readMarker(value []byte) (seq int64, run int) {
	if len(value) < 16 {
		return 0, 0
	}
	return rule.Number(value), int(max(rule.Number(value[8:]), 0))
}

// A Doubt is about jobs that failed after they were sent: the store may have carried them out.
type Doubt struct {
	marker string // "" if there is no way to tell
	seq    int64
	began  time.Time
	void   atomic.Bool // they are known to have had no effect
}

var unknowable = new(Doubt)

func (l *Link) newDoubt(t *trip, p *part) *Doubt {
	if p.seq == 0 {
		return unknowable
	}
	return &Doubt{marker: p.keys[p.count], seq: p.seq, began: t.began}
}

// IsVoid reports whether the jobs of d had no effect, and makes sure that they will have none
// later. It is false if it is too late to tell. An error means that the store gave no answer.
func (l *Link) IsVoid(ctx context.Context, d *Doubt) (bool, error) {
	if d.void.Load() || d.marker == "" || !l.markerHolds(d.began) {
		return d.void.Load(), nil
	}
	j := &Job{Keys: []string{d.marker}, Task: TaskFunc(func(_ int64, marker Values) func() {
		if seq, _ := readMarker(marker.Get(0)); seq == d.seq || !l.markerHolds(d.began) {
			return nil
		}
		marker.Set(0, markerValue(d.seq+1, 0), l.MarkerLife())
		return func() { d.void.Store(true) }
	})}
	l.Start(j)
	if err := l.Wait(ctx, j); err != nil && !errors.Is(err, ErrNotTogether) {
		return false, err
	}
	return d.void.Load(), nil
}
