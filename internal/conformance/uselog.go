package conformance

import (
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit"
)

// A useLog is a model of one key as a plain list of what it has used. It bounds each figure
// from both sides, and the bounds meet where the library promises to be exact.
type useLog struct {
	w    *world
	uses []*use
}

// A use is the tokens of one call or charge. They come back at some time from back to latest.
type use struct {
	tokens       int
	back, latest time.Time
	refundable   ratelimit.Decision // zero for a charge, and after a refund
}

func soonest(u *use) time.Time { return u.back }
func latest(u *use) time.Time  { return u.latest }

func (l *useLog) add(d ratelimit.Decision, tokens int, back, latest time.Time) {
	l.uses = slices.DeleteFunc(l.uses, func(u *use) bool { return !u.latest.After(l.w.Now()) && !u.refundable.Allowed })
	l.uses = append(l.uses, &use{tokens, back, latest, d})
}

// used returns the tokens that are in use now, if each comes back at the given time.
func (l *useLog) used(back func(*use) time.Time) (tokens int) {
	now := l.w.Now()
	for _, u := range l.uses {
		if back(u).After(now) {
			tokens += u.tokens
		}
	}
	return tokens
}

// until returns the time until no more than the given tokens are in use.
func (l *useLog) until(tokens int, back func(*use) time.Time) time.Duration {
	lastFirst := slices.SortedFunc(slices.Values(l.uses), func(a, b *use) int { return back(b).Compare(back(a)) })
	for _, u := range lastFirst {
		if tokens -= u.tokens; tokens < 0 {
			return max(back(u).Sub(l.w.Now()), 0)
		}
	}
	return 0
}

func (l *useLog) untilNextIsBack() time.Duration {
	return max(l.until(max(l.used(soonest)-1, 0), soonest), time.Microsecond)
}

// refundAny refunds some of a recent call, or more than it took.
func (l *useLog) refundAny(t *rapid.T, draw ratelimit.Draw) {
	if len(l.uses) == 0 {
		return
	}
	u := l.uses[len(l.uses)-rapid.IntRange(1, len(l.uses)).Draw(t, "uses ago")]
	l.refund(u, draw, rapid.IntRange(1, u.tokens+1).Draw(t, "refund"))
}

func (l *useLog) refund(u *use, draw ratelimit.Draw, tokens int) {
	l.w.refund(u.refundable, draw.Cost(tokens))
	if u.refundable.Allowed && u.back.After(l.w.Now()) {
		u.tokens = max(u.tokens-tokens, 0)
	}
	u.refundable = ratelimit.Decision{}
}

// checkWait checks the time until no more than the given tokens are in use.
func (l *useLog) checkWait(got time.Duration, tokens int, what string) {
	low, high := l.until(tokens, soonest), l.until(tokens, latest)
	l.w.True(low <= got && got <= high, "%s is %v, and should be from %v to %v", what, got, low, high)
}

// checkDecision checks the decision of a draw that is not yet in the log.
func (l *useLog) checkDecision(d ratelimit.Decision, cost, count int) {
	l.w.Equal(d.RetryAfter == 0, d.Allowed)
	l.checkWait(d.RetryAfter, count-cost, "the wait")
}

func (l *useLog) checkUsed(q ratelimit.Quota) {
	low, high := l.used(soonest), l.used(latest)
	l.w.True(low <= q.Used && q.Used <= high, "%d are used, and should be from %d to %d", q.Used, low, high)
	l.w.Equal(max(q.Limit.Burst()-q.Used, 0), q.Remaining)
}

// anyPause returns whole microseconds up to longest.
func anyPause(t *rapid.T, longest time.Duration) time.Duration {
	hundredths := time.Duration(rapid.IntRange(0, 100).Draw(t, "pause"))
	return (longest / 100 * hundredths).Truncate(time.Microsecond)
}
