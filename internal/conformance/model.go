package conformance

import (
	"context"
	"math/big"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit"
)

// The model shares no code and no method with the library. It counts tokens in exact
// fractions, and a held call stands in a plain queue until its tokens are there.

// A modelKey is one key of one bucket.
type modelKey struct {
	limit    ratelimit.Limit
	calendar *Calendar // of the limit, or nil
	tokens   *big.Rat
	at       *big.Rat // in Unix nanoseconds
	queue    []*modelDraw
}

// A modelDraw is one draw of a call that was admitted or is held.
type modelDraw struct {
	key    int
	cost   int
	passed *big.Rat  // when its tokens were taken, or nil
	left   *modelKey // the key just after that
}

func whole[T int | int64 | time.Duration](n T) *big.Rat { return big.NewRat(int64(n), 1) }

func add(a, b *big.Rat) *big.Rat { return new(big.Rat).Add(a, b) }
func sub(a, b *big.Rat) *big.Rat { return new(big.Rat).Sub(a, b) }
func mul(a, b *big.Rat) *big.Rat { return new(big.Rat).Mul(a, b) }
func quo(a, b *big.Rat) *big.Rat { return new(big.Rat).Quo(a, b) }
func floor(r *big.Rat) int64     { return new(big.Int).Div(r.Num(), r.Denom()).Int64() }
func ceil(r *big.Rat) int64      { return -floor(new(big.Rat).Neg(r)) }

func least(first *big.Rat, others ...*big.Rat) *big.Rat {
	return slices.MinFunc(append(others, first), (*big.Rat).Cmp)
}

func (k *modelKey) isWindow() bool { return k.limit == k.limit.FixedWindow() }

func (k *modelKey) windowOf(at *big.Rat) int64 {
	if k.calendar != nil {
		return int64(k.calendar.WindowOf(time.Unix(0, floor(at))))
	}
	return floor(quo(at, whole(k.limit.Period())))
}

func (k *modelKey) startOf(window int64) *big.Rat {
	if k.calendar != nil {
		return whole(k.calendar.StartOf(int(window)).UnixNano())
	}
	return mul(whole(window), whole(k.limit.Period()))
}

// refill moves k on to the given time, as if no call waited.
func (k *modelKey) refill(to *big.Rat) {
	periods := quo(sub(to, k.at), whole(k.limit.Period()))
	if k.isWindow() {
		periods = whole(k.windowOf(to) - k.windowOf(k.at))
	}
	k.at, k.tokens = to, least(add(k.tokens, mul(periods, whole(k.limit.Count()))), whole(k.limit.Burst()))
}

// whenThereAre returns the time at which k has the given tokens, as if no call waited.
func (k *modelKey) whenThereAre(tokens int) *big.Rat {
	periods := quo(sub(whole(tokens), k.tokens), whole(k.limit.Count()))
	switch {
	case periods.Sign() <= 0:
		return k.at
	case k.isWindow():
		return k.startOf(k.windowOf(k.at) + ceil(periods))
	}
	return add(k.at, mul(periods, whole(k.limit.Period())))
}

// run moves k on to the given time, and serves the calls whose tokens have come by then.
func (k *modelKey) run(to *big.Rat) {
	for len(k.queue) > 0 && k.whenThereAre(k.queue[0].cost).Cmp(to) <= 0 {
		d := k.queue[0]
		k.refill(k.whenThereAre(d.cost))
		k.tokens, k.queue = sub(k.tokens, whole(d.cost)), k.queue[1:]
		d.passed, d.left = k.at, &modelKey{limit: k.limit, calendar: k.calendar, tokens: k.tokens, at: k.at}
	}
	k.refill(to)
}

// behindQueue returns k as it will be once its queue has been served.
func (k *modelKey) behindQueue() *modelKey {
	later := *k
	for _, d := range k.queue {
		later.refill(later.whenThereAre(d.cost))
		later.tokens = sub(later.tokens, whole(d.cost))
	}
	return &later
}

// refund gives back up to tokens of d: no more than it took, and no more than would
// still be in use if no call had come after it.
func (k *modelKey) refund(d *modelDraw, tokens int) {
	alone := *d.left
	if alone.refill(k.at); !k.isWindow() || k.windowOf(k.at) == k.windowOf(d.passed) {
		back := least(whole(tokens), whole(d.cost), sub(whole(k.limit.Burst()), alone.tokens))
		k.tokens = least(add(k.tokens, back), whole(k.limit.Burst()))
		k.run(k.at)
	}
}

// A modelCall is a call that the model admits or holds, beside the real one.
type modelCall struct {
	*call
	began time.Time
	draws []*modelDraw
	ended bool // it was cancelled or refunded
}

func (c *modelCall) waits() bool {
	return slices.ContainsFunc(c.draws, func(d *modelDraw) bool { return d.passed == nil })
}

// A model follows a world with three keys. The bucket of the first counts refused calls.
type model struct {
	*rapid.T
	w     *world
	keys  [3]*modelKey
	draws [3]ratelimit.Draw
	calls []*modelCall
}

func (m *model) now() *big.Rat { return whole(m.w.Now().UnixNano()) }

// until returns the time from now to at, as the store rounds it.
func (m *model) until(at *big.Rat) time.Duration {
	return m.w.up(time.Duration(ceil(sub(at, m.now()))))
}

func (m *model) cost(key int) int {
	burst := m.keys[key].limit.Burst()
	return rapid.OneOf(rapid.Just(1), rapid.IntRange(1, burst), rapid.IntRange((burst+1)/2, burst)).Draw(m.T, "cost")
}

// take makes a chain of one to three draws.
func (m *model) take() {
	c := &modelCall{began: m.w.Now()}
	var draws []ratelimit.Draw
	refusing := -1
	for i, key := range rapid.Permutation([]int{0, 1, 2}).Draw(m.T, "order")[:rapid.IntRange(1, 3).Draw(m.T, "draws")] {
		d, k := &modelDraw{key: key, cost: m.cost(key)}, m.keys[key]
		hold := k.limit.Period() * time.Duration(rapid.IntRange(0, 3).Draw(m.T, "hold"))
		if refusing < 0 && m.until(k.behindQueue().whenThereAre(d.cost)) > hold {
			refusing = i
		}
		c.draws, draws = append(c.draws, d), append(draws, m.draws[key].Cost(d.cost).HoldUpTo(hold))
	}
	var retryAfter time.Duration
	for i, d := range c.draws {
		k := m.keys[d.key]
		if refusing < 0 || i < refusing && d.key == 0 && m.until(k.behindQueue().whenThereAre(d.cost)) == 0 {
			k.queue = append(k.queue, d)
			k.run(m.now())
		}
		retryAfter = max(retryAfter, m.until(k.behindQueue().whenThereAre(d.cost)))
	}
	if c.call = m.w.start(draws...); refusing < 0 {
		m.calls = append(m.calls, c)
		return
	}
	m.w.False(c.isHeld())
	d := c.decisions[0]
	m.w.Equal([]any{false, bucketNames[c.draws[refusing].key], retryAfter}, []any{d.Allowed, d.Bucket, d.RetryAfter})
}

var bucketNames = [3]string{"a", "b", "c"}

// end cancels an earlier call if that is held, and otherwise refunds it.
func (m *model) end() {
	if len(m.calls) == 0 {
		return
	}
	c := m.calls[len(m.calls)-rapid.IntRange(1, min(len(m.calls), 4)).Draw(m.T, "calls ago")]
	if c.ended {
		return
	}
	if c.ended = true; !c.waits() {
		for _, d := range c.draws {
			tokens := m.cost(d.key)
			m.keys[d.key].refund(d, tokens)
			m.w.refund(c.decisions[0], m.draws[d.key].Cost(tokens))
		}
		return
	}
	for _, d := range c.draws {
		if k := m.keys[d.key]; d.passed == nil {
			k.queue = slices.DeleteFunc(k.queue, func(other *modelDraw) bool { return other == d })
			k.run(m.now())
		} else if d.key != 0 {
			k.refund(d, d.cost)
		}
	}
	c.cancel()
	m.w.ErrorIs(c.err, context.Canceled)
}

// compare checks each call that is under way, and the figures of each key.
func (m *model) compare() {
	synctest.Wait()
	for _, c := range m.calls {
		if c.ended {
			continue
		}
		if m.w.Equal(c.waits(), c.isHeld(), "whether a call is held"); !c.waits() {
			var held int64
			for _, d := range c.draws {
				held = max(held, ceil(d.passed)-c.began.UnixNano())
			}
			m.w.passedAfter(time.Duration(held), c.call)
		}
	}
	for i, k := range m.keys {
		d, err := m.w.Peek(context.Background(), m.draws[i])
		m.w.NoError(err)
		later, left := k.behindQueue(), max(floor(k.tokens), 0)
		if len(k.queue) > 0 {
			left = 0
		}
		m.w.Equal(
			[]any{int(left), m.until(later.whenThereAre(1)), m.until(later.whenThereAre(k.limit.Burst()))},
			[]any{d.Remaining, d.RetryAfter, d.Reset}, "what is left of %s, its wait and its reset", bucketNames[i])
	}
}

func refillingKey(t *rapid.T) *modelKey { return &modelKey{limit: Limits.Draw(t, "limit")} }

func calendarKey(t *rapid.T) *modelKey {
	c := anyCalendar(t, anyUnit(t))
	return &modelKey{limit: anyLimitIn(t, c), calendar: &c}
}

func decisionsMatchAModel(t *testing.T, s Subject, newKey func(*rapid.T) *modelKey) {
	t.Helper()
	checkInBubbles(t, func(t *rapid.T) {
		m := &model{T: t, w: newWorld(t, s)}
		m.w.wait(time.Duration(rapid.Int64Range(0, 60e6).Draw(t, "start")) * time.Microsecond)
		for i, opts := range [3][]ratelimit.BucketOption{{ratelimit.CountRefused()}} {
			k := newKey(t)
			m.keys[i], k.tokens, k.at = k, whole(k.limit.Burst()), m.now()
			m.draws[i] = m.w.Bucket(bucketNames[i], k.limit, opts...).For(bucketNames[i])
		}
		for range rapid.IntRange(10, 50).Draw(t, "steps") {
			i := rapid.IntRange(0, 2).Draw(t, "key")
			switch k := m.keys[i]; rapid.SampledFrom([]string{"take", "take", "take", "end", "end", "wait", "charge"}).Draw(t, "action") {
			case "take":
				m.take()
			case "end":
				m.end()
			case "wait":
				time.Sleep(time.Duration(rapid.Int64Range(0, k.limit.Period().Microseconds()).Draw(t, "pause")) * time.Microsecond)
				for _, k := range m.keys {
					k.run(m.now())
				}
			case "charge":
				if cost := m.cost(i); len(k.queue) == 0 {
					k.tokens = sub(k.tokens, whole(cost))
					m.w.NoError(m.w.Charge(context.Background(), m.draws[i].Cost(cost)))
				}
			}
			m.compare()
		}
	})
}
