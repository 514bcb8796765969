package engine

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/rule"
)

// While a shared store is down, each of n servers may use only its share of a key. The step's
// level still holds the whole key, and each token counts n times, as if all servers drew alike.

// timesShares returns tokens once for each share, up to the most that a key can owe.
func (s *Step) timesShares(tokens int64) int64 {
	n := max(s.Shares, 1)
	return min(tokens, rule.MaxTokens/n) * n
}

// take is [rule.Level.Take], for each share of the key of s. It returns the tokens of one share.
func (s *Step) takeForAllShares(level *rule.Level, tokens, wait int64) (taken int64) {
	if taken = level.Take(tokens, wait); s.Shares <= 1 {
		return taken
	}
	others := s.timesShares(tokens) - min(tokens, rule.MaxTokens/s.Shares)
	if r := level.Limit(); r.Window { // the next window starts afresh
		left := r.Burst - level.Used()
		if left < 0 {
			left = (left%r.N + r.N) % r.N
		}
		others = min(others, left)
	}
	level.Take(others, 0)
	return taken
}

// untilShareHasRoom is UntilRoom for a share. Of the n tokens that stand for its last, a draw
// needs only the first. That rounds the share up, and leaves each server at least one token.
func (s *Step) untilShareHasRoom() int64 {
	if s.timesShares(s.Cost-1)+1+s.Keep > s.Limit.Burst {
		// No share is large enough, so the draw needs the store, which may be back at any time.
		return max(s.Level.Wait(s.Cost+s.Keep), int64(time.Second))
	}
	return s.Level.Wait(s.timesShares(s.Cost+s.Ahead-1) + 1 + s.Keep)
}
