package fleet

import (
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/link"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// A use counts the tokens of one key that this server admitted during an outage, less what has
// refilled since. They refill at the server's share of the key's rate, and only after the tokens
// that were already in use have come back. Otherwise the store and every server would each deduct
// the same refill.
type use struct {
	limit  *rule.Rate // nil until something is used
	shares int64      // each token counts that many times in state
	from   int64      // when the refill begins
	state  rule.State // on the store's clock
}

func (u *use) level(now rule.Time) (level rule.Level) {
	level.Load(u.state, u.limit, now.Add(max(u.from-now.Mono, 0)))
	return level
}

// owed returns the whole tokens that have not refilled.
func (u *use) owed(now rule.Time) int64 {
	if u.limit == nil {
		return 0
	}
	level := u.level(now)
	return (level.Used() + u.shares - 1) / u.shares
}

// add records tokens that step has used, and returns when all of u will have refilled. For
// busyUntil, see [storeKey].
func (u *use) add(tokens int64, step *engine.Step, shares, busyUntil int64, now rule.Time) (backAt int64) {
	limit := &step.Limit.Rate
	if u.limit != nil && limit.Kind == rule.Sliding { // a sliding window's lots keep their times under any limit
		u.limit = limit
	}
	if u.limit != limit {
		tokens += u.owed(now)
		if *u = (use{limit: limit, shares: 1}); limit.Kind == rule.Even && !limit.Window { // a window's tokens come back whatever else is in use
			u.shares, u.from = shares, busyUntil
		}
	}
	// A late reply makes the store's clock seem to step back, which must not add to what is owed.
	u.from = max(u.from, now.Mono)
	level := u.level(now)
	if lot, ok := step.Lot(); ok {
		level.TakeLot(lot)
	} else {
		level.Take(min(tokens, rule.MaxTokens/u.shares)*u.shares, 0)
	}
	u.state = level.State()
	return u.state.Full
}

// subtract refunds up to the given tokens of a draw from u, and returns how many it could not.
func (u *use) subtract(tokens int64, draw rule.Receipt, now rule.Time) (rest int64) {
	back := min(tokens, u.owed(now))
	if back > 0 {
		level, receipt := u.level(now), rule.Unconditional
		if u.limit.Kind == rule.Sliding { // the receipt says which lot the tokens are in
			receipt.Until = draw.Until
		}
		level.Refund(back*u.shares, receipt)
		u.state = level.State()
	}
	return tokens - back
}

// A doubtfulUse is a use that the store may have charged already: the calls were sent to it, got no
// answer, and were then admitted by the fallback.
type doubtfulUse struct {
	use
	doubt *link.Doubt
	at    int64 // when the last of it was admitted
}
