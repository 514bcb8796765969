package conformance

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit"
)

var lockouts = []func(*world){
	aLockoutDoublesUpToTheLongest,
	callsDuringALockoutDoNotProlongItAndAreNotHeld,
	breachesAreForgottenTheLongestAfterTheLastLockout,
	aResetClearsTheLockoutAndTheBreaches,
	onlyARefusalAsExhaustedIsABreach,
	aLockedKeyChargesNoOtherBucket,
	aLockedKeyShowsAllOfItsTokensAsUsed,
	aLockoutOutlivesARefundAndAnUpgrade,
	aBatchIsOneBreach,
	everyFamilyLocksOut,
	aHoldThatPassesIsNoBreach,
	aHoldForAPlaceThatEndsInARefusalIsABreach,
}

// lockable returns a key with one token a second, which is locked out for 1 to 5 minutes.
func (w *world) lockable(name string, opts ...ratelimit.BucketOption) ratelimit.Draw {
	return w.key(name, ratelimit.PerSecond(1), append(opts, ratelimit.Lockout(time.Minute, 5*time.Minute))...)
}

// breach uses the one token of a key, and checks that the next call locks it out for d.
func (w *world) breach(d time.Duration, k ratelimit.Draw) {
	w.passes(k)
	w.Equal(ratelimit.Exhausted, w.refused(d, k).Reason)
}

func (w *world) lockedOut(wait time.Duration, draws ...ratelimit.Draw) ratelimit.Decision {
	d := w.refused(wait, draws...)
	w.Equal(ratelimit.LockedOut, d.Reason)
	return d
}

func aLockoutDoublesUpToTheLongest(w *world) {
	k := w.lockable("b")
	for breach := range 70 {
		d := min(time.Minute<<min(breach, 3), 5*time.Minute)
		w.breach(d, k)
		w.wait(d)
	}
}

func callsDuringALockoutDoNotProlongItAndAreNotHeld(w *world) {
	k := w.lockable("b")
	w.breach(time.Minute, k)
	w.wait(20 * sec)
	w.Zero(w.lockedOut(40*sec, k.HoldUpTo(time.Hour)).Held)
	w.wait(40*sec - w.tick)
	w.lockedOut(w.tick, k)
	w.wait(w.tick)
	w.breach(2*time.Minute, k)
}

func breachesAreForgottenTheLongestAfterTheLastLockout(w *world) {
	k := w.lockable("b")
	w.breach(time.Minute, k)
	w.wait(6*time.Minute - w.tick)
	w.breach(2*time.Minute, k)
	w.wait(7 * time.Minute)
	w.breach(time.Minute, k)
}

func aResetClearsTheLockoutAndTheBreaches(w *world) {
	k := w.lockable("b")
	w.breach(time.Minute, k)
	w.reset(k)
	w.breach(time.Minute, k)
	w.wait(time.Minute)
	w.reset(k)
	w.breach(time.Minute, k)
}

func onlyARefusalAsExhaustedIsABreach(w *world) {
	k, trial := w.lockable("b"), w.lockable("trial", ratelimit.Shadow())
	first, shed := w.key("first", ratelimit.PerSecond(1)), w.key("shed", ratelimit.PerSecond(2), ratelimit.Lockout(time.Minute, time.Minute))
	w.passes(first, k, shed)
	w.False(w.peek(k).Allowed)
	w.refused(sec, first, k)
	w.Equal(ratelimit.NeverFits, w.take(k.Cost(2)).Reason)
	w.Equal(ratelimit.Shed, w.refused(500*ms, shed.ShedBelow(0.5)).Reason)
	w.passes(k.Cost(0))
	w.charge(k)
	w.Equal(3, w.passing(3, trial))
	w.wait(2 * sec)
	w.passes(shed, trial)
	w.breach(time.Minute, k)
}

func aLockedKeyChargesNoOtherBucket(w *world) {
	k, daily := w.lockable("b"), w.key("day", ratelimit.PerDay(5))
	counted, fast := w.key("counted", ratelimit.PerDay(5), ratelimit.CountRefused()), w.key("fast", ratelimit.PerSecond(1))
	w.breach(time.Minute, k)
	w.wait(10 * sec)
	w.Equal("b", w.lockedOut(50*sec, counted, daily, k).Bucket)
	w.lockedOut(50*sec, k, counted, daily)
	w.Equal([]int{4, 5}, []int{w.left(counted), w.left(daily)})
	w.passes(fast)
	w.Equal("fast", w.refused(50*sec, fast, k).Bucket, "the wait allows for a lockout further on")
}

func aLockedKeyShowsAllOfItsTokensAsUsed(w *world) {
	k := w.lockable("b")
	w.breach(time.Minute, k)
	w.wait(10 * sec)
	d := w.peek(k)
	w.Equal([]any{ratelimit.LockedOut, 50 * sec, 0}, []any{d.Reason, d.RetryAfter, d.Remaining})
	w.Equal([]ratelimit.Quota{{Bucket: "b", Limit: ratelimit.PerSecond(1), Used: 1, Reset: 50 * sec}}, d.Quotas())
	w.Equal(d.Quotas(), w.passes(k.Cost(0)).Quotas(), "to a draw that costs nothing too")
}

func aLockoutOutlivesARefundAndAnUpgrade(w *world) {
	k := w.lockable("b")
	d := w.passes(k)
	w.refused(time.Minute, k)
	w.refund(d, k)
	w.lockedOut(time.Minute, k)
	w.lockedOut(time.Minute, k.Under(ratelimit.PerSecond(100)))
	w.passes(k.Under(ratelimit.Unlimited))
}

func aBatchIsOneBreach(w *world) {
	k := w.lockable("b")
	reasons := each(w.batch(k, k, k, k), func(d ratelimit.Decision) ratelimit.Reason { return d.Reason })
	w.lockedOut(time.Minute, k)
	if !w.inPieces {
		w.Equal([]ratelimit.Reason{0, ratelimit.Exhausted, ratelimit.LockedOut, ratelimit.LockedOut}, reasons)
	}
}

func everyFamilyLocksOut(w *world) {
	for family, limit := range oneOfEachFamily(1) {
		k := w.key(family, limit, ratelimit.Lockout(40*day, 40*day))
		d := w.passes(k)
		w.refused(40*day, k)
		w.release(d)
		w.lockedOut(40*day, k)
		w.reset(k)
		w.Equal(1, w.left(k), family)
	}
}

func aHoldThatPassesIsNoBreach(w *world) {
	for name, limit := range map[string]ratelimit.Limit{"refilling": ratelimit.Per(1, 9*sec), "sliding": ratelimit.Per(1, 9*sec).SlidingWindow()} {
		k := w.key(name, limit, ratelimit.Lockout(time.Minute, time.Hour))
		w.passes(k)
		first, second := w.start(k.HoldUpTo(time.Minute)), w.start(k.HoldUpTo(time.Minute))
		w.cancelled(func() {}, k.HoldUpTo(time.Minute))
		w.passedAfter(9*sec, first)
		w.passedAfter(18*sec, second)
		w.Equal(ratelimit.Exhausted, w.refused(time.Minute, k.HoldUpTo(sec)).Reason, name)
	}
}

func aHoldForAPlaceThatEndsInARefusalIsABreach(w *world) {
	k := w.key("b", ratelimit.AtOnce(1), ratelimit.Lockout(time.Minute, time.Hour))
	d := w.passes(k)
	held := w.start(k.HoldUpTo(2 * sec))
	w.wait(sec)
	w.release(d)
	d = w.passedSoonAfter(sec, held)
	w.Equal(ratelimit.Exhausted, w.refused(time.Minute, k.HoldUpTo(sec)).Reason)
	w.release(d)
	w.lockedOut(time.Minute, k)
}

// The model of a lockout is its end and its length, beside a log of the tokens in use.
func lockoutsMatchAModel(t *testing.T, s Subject) {
	t.Helper()
	checkInBubbles(t, func(t *rapid.T) {
		const count = 2
		w := newWorld(t, s)
		first := rapid.SampledFrom([]time.Duration{20 * sec, 3 * ms, 90 * sec}).Draw(t, "first")
		longest := first * time.Duration(rapid.SampledFrom([]int{5, 1, 2, 100}).Draw(t, "longest"))
		limit, sliding := ratelimit.PerMinute(count).FixedWindow(), rapid.Bool().Draw(t, "sliding")
		if sliding {
			limit = ratelimit.PerMinute(count).SlidingWindow()
		}
		k, log := w.key("b", limit, ratelimit.Lockout(first, longest)), &useLog{w: w}
		var ends time.Time
		var length time.Duration
		locked := func() time.Duration { return max(ends.Sub(w.Now()), 0) }
		for range rapid.IntRange(5, 30).Draw(t, "steps") {
			early := time.Duration(rapid.IntRange(0, 1).Draw(t, "early")) * time.Microsecond
			switch rapid.SampledFrom([]string{"take", "take", "end", "take", "wait", "forget", "reset"}).Draw(t, "action") {
			case "end":
				w.wait(max(locked()-early, 0))
			case "forget":
				w.wait(max(max(ends.Sub(w.Now()), -longest)+longest-early, 0))
			case "wait":
				w.wait(anyPause(t, time.Minute))
			case "reset":
				w.reset(k)
				ends, log.uses = time.Time{}, nil
			}
			cost := rapid.IntRange(1, count).Draw(t, "cost")
			wait, reason := log.until(count-cost, soonest), ratelimit.Reason(0)
			switch {
			case locked() > 0:
				reason = ratelimit.LockedOut
			case wait > 0:
				if length = min(2*length, longest); w.Now().Sub(ends) >= longest {
					length = first
				}
				reason, ends = ratelimit.Exhausted, w.Now().Add(length)
			}
			w.Equal(reason, w.peek(k.Cost(cost)).Reason)
			d := w.take(k.Cost(cost))
			w.Equal([]any{reason, max(wait, locked())}, []any{d.Reason, d.RetryAfter})
			if !d.Allowed {
				w.Equal([]ratelimit.Quota{{Bucket: "b", Limit: limit, Used: count, Reset: max(log.until(0, soonest), locked())}}, d.Quotas())
				continue
			}
			back := w.Now().Add(time.Minute)
			if !sliding {
				back = back.Truncate(time.Minute)
			}
			log.add(d, cost, back, back)
			log.checkUsed(d.Quotas()[0])
		}
	})
}
