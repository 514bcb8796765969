// Package timeline reads a clock that may jump, and gives times from which a jump back creates no
// tokens. A jump back of up to [rule.MaxLag] is waited out, and after a longer one counting goes on
// from the new time. See [rule.Time] for the parts of a reading.
package timeline

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/rule"
)

// resync is how often the system's wall clock is read. In between, one reading of
// the monotonic clock gives both times.
const resync = 500 * time.Millisecond

// A Timeline reads a clock. The zero Timeline reads the system's.
type Timeline struct {
	// Injected, if set before the first use, replaces the system's clock.
	Injected func() time.Time

	anchor atomic.Pointer[anchor] // the system's last full reading

	mu      sync.Mutex
	started bool
	last    rule.Time // the injected clock's last reading
}

type anchor struct {
	read time.Time
	at   rule.Time
}

// Now returns the time.
func (tl *Timeline) Now() rule.Time {
	if a := tl.anchor.Load(); a != nil {
		if d := time.Since(a.read); 0 <= d && d < resync {
			return a.at.Add(int64(d))
		}
	}
	return tl.read()
}

func (tl *Timeline) read() rule.Time {
	tl.mu.Lock()
	defer tl.mu.Unlock()
	if tl.Injected != nil {
		unix := tl.Injected().UnixNano()
		if !tl.started {
			tl.started, tl.last = true, rule.Time{Skew: -unix}
		}
		tl.last = followInjected(tl.last, unix)
		return tl.last
	}

	now := time.Now()
	at := rule.Time{Skew: -now.UnixNano()}
	if a := tl.anchor.Load(); a != nil {
		elapsed := now.Sub(a.read)
		if elapsed < 0 { // a synctest bubble has begun
			elapsed = resync
		}
		at = followWall(a.at.Add(int64(elapsed)), now.UnixNano())
	}
	tl.anchor.Store(&anchor{now, at})
	return at
}

// followInjected returns the time after last, given that the clock shows unix.
func followInjected(last rule.Time, unix int64) rule.Time {
	last.Lag = 0
	switch jump := unix - last.Unix(); {
	case jump >= 0:
		last = last.Add(jump)
	case jump >= -rule.MaxLag:
		last.Lag = -jump
	default:
		last.Skew -= jump
	}
	return last
}

// followWall corrects t, which was worked out from the monotonic clock, so that its Unix time is
// unix.
func followWall(t rule.Time, unix int64) rule.Time {
	if jump := unix - t.Unix(); jump >= -rule.MaxLag {
		t.Steady += jump
	} else {
		t.Skew -= jump
	}
	return t
}
