package compat

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

// A family is a kind of limit in the soak.
type family struct {
	name    string
	limits  [2]ratelimit.Limit // that its keys go back and forth between; the first is the larger
	options []ratelimit.BucketOption
	under   bool // each draw brings its limit
	locks   bool

	// most returns how many tokens a limit allows between two times. It is nil for calls in flight.
	most  func(l ratelimit.Limit, from, to time.Time) int
	slack int // the tokens that may get past the limit
}

const firstLockout = 200 * time.Millisecond

// newDay is when the calendar's window turns, which is early in a soak that runs alone.
var newDay = time.Now().Add(4 * time.Second).Truncate(time.Second)

var steadily = [2]ratelimit.Limit{ratelimit.PerSecond(10).WithBurst(20), ratelimit.PerSecond(8).WithBurst(16)}

var families = [...]family{
	{name: "continuous", limits: steadily, most: refilled},
	{name: "batched", limits: [2]ratelimit.Limit{steadily[0].WithBurst(400), steadily[1].WithBurst(320)}, most: refilled,
		options: []ratelimit.BucketOption{ratelimit.Batched()}, slack: 400 / 40},
	{name: "fixed", limits: [2]ratelimit.Limit{ratelimit.PerSecond(10).FixedWindow(), ratelimit.PerSecond(8).FixedWindow()}, most: windowsFrom(time.Unix(0, 0))},
	{name: "calendar", limits: [2]ratelimit.Limit{ratelimit.PerDay(40).From(newDay), ratelimit.PerDay(32).From(newDay)}, most: windowsFrom(newDay.Add(-24 * time.Hour)),
		under: true},
	{name: "sliding", limits: [2]ratelimit.Limit{ratelimit.PerSecond(10).SlidingWindow(), ratelimit.PerSecond(8).SlidingWindow()}, most: slid},
	{name: "in-flight", limits: [2]ratelimit.Limit{ratelimit.AtOnce(5), ratelimit.AtOnce(4)}},
	{name: "lockout", limits: steadily, most: refilled,
		options: []ratelimit.BucketOption{ratelimit.Lockout(firstLockout, 2*firstLockout)}, locks: true},
}

func refilled(l ratelimit.Limit, from, to time.Time) int {
	return l.Burst() + int(time.Duration(l.Count())*to.Sub(from)/l.Period())
}

func slid(l ratelimit.Limit, from, to time.Time) int {
	return l.Count() * int(to.Sub(from)/l.Period()+1)
}

func windowsFrom(origin time.Time) func(ratelimit.Limit, time.Time, time.Time) int {
	return func(l ratelimit.Limit, from, to time.Time) int {
		return l.Count() * int(to.Sub(origin)/l.Period()-from.Sub(origin)/l.Period()+1)
	}
}

// A ledger is what has become of the calls on one key, in each family.
type ledger struct {
	key      string
	began    time.Time
	losses   int64 // those of the fleet when it began
	accounts [len(families)]account
}

func (f *fleet) newLedger(key string) *ledger {
	return &ledger{key: key, began: time.Now(), losses: f.losses.Load()}
}

// An account is one family's part of a ledger.
type account struct {
	mu sync.Mutex
	figures
	doubtful int // tokens that the store has not admitted for good, but may have counted

	losses                  int64 // those of the fleet, for what follows
	inFlight, peak          int
	lockedFrom, lockedUntil time.Time // a span in which the key is surely locked
	pastLock                int       // calls that were admitted within such a span
}

func (a *account) doubt(tokens int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.doubtful += tokens
}

// figures are what the soak reports. For calls in flight, admitted is the most places that were taken at once.
type figures struct{ admitted, bound, refused, held int }

func (g *figures) add(more figures) {
	*g = figures{g.admitted + more.admitted, g.bound + more.bound, g.refused + more.refused, g.held + more.held}
}

func (g figures) String() string {
	return fmt.Sprintf("%d of %d (%d refused, %d held)", g.admitted, g.bound, g.refused, g.held)
}

// check holds a key that has been drained, and has no call under way, to the bounds of each family.
func (f *fleet) check(t *testing.T, at *ledger) (all [len(families)]figures) {
	t.Helper()
	now, losses := time.Now(), int(f.losses.Load()-at.losses)
	for i, family := range families {
		a, limit, what := &at.accounts[i], family.limits[0], family.name+", key "+at.key
		got := a.figures
		if family.most == nil {
			got.admitted, got.bound = a.peak, limit.Count()
		} else {
			// A store that loses its data allows a burst more. Each caller may also have had a token reserved
			// there, which it gives back to the new count if its hold is cancelled.
			got.bound = family.most(limit, at.began, now) + family.slack + losses*(limit.Burst()+family.slack+callers)
		}
		assert.LessOrEqual(t, got.admitted, got.bound, "%s: over the limit", what)
		assert.Zero(t, a.pastLock, "%s: admitted in a lockout", what)
		assert.Positive(t, a.refused, "%s: the limit is not reached", what)
		assert.Greater(t, a.admitted+a.doubtful, family.limits[1].Burst()/2, "%s: refused far below the limit", what)
		all[i] = got
	}
	return all
}
