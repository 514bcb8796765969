package engine

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/rule"
)

// While a shared store is down, each of n servers may be allowed only its share of a key's limit.
// The step's level still stands for the whole key. Each token is counted n times instead, as if
// every server had made the same draw.

// timesShares multiplies tokens by the number of shares, up to the most that a key can owe.
func (s *Step) timesShares(tokens int64) int64 {
	n := max(s.Shares, 1)
	return min(tokens, rule.MaxTokens/n) * n
}

// takeForAllShares takes tokens from level once for each share. It returns what one share was
// charged.
func (s *Step) takeForAllShares(level *rule.Level, tokens, wait int64) (taken int64) {
	if taken = level.Take(tokens, wait); s.Shares <= 1 {
		return taken
	}
	others := s.timesShares(tokens) - min(tokens, rule.MaxTokens/s.Shares)
	if r := level.Limit(); r.Window { // the other shares must not spill into the next window
		left := r.Burst - level.Used()
		if left < 0 {
			left = (left%r.N + r.N) % r.N
		}
		others = min(others, left)
	}
	level.Take(others, 0)
	return taken
}

// untilShareHasRoom is UntilRoom for one of n shares. A draw's last token counts n times, but only
// the first of those need be available. That rounds the share up, so that each server gets at least
// one token.
func (s *Step) untilShareHasRoom() int64 {
	if s.timesShares(s.Cost-1)+1+s.Keep > s.Limit.Burst {
		// The draw is larger than a share, so it must wait for the store, which may be back at any
		// time.
		return max(s.Level.Wait(s.Cost+s.Keep), int64(time.Second))
	}
	return s.Level.Wait(s.timesShares(s.Cost+s.Ahead-1) + 1 + s.Keep)
}

// maxShareWait is the longest wait that a client is told because of a share.
const maxShareWait = int64(5 * time.Minute)

// StatedWait returns what to tell a client whose step has enough tokens after wait. A share that is
// used up says little about the key, which may have tokens as soon as the store is back. So a
// client is not sent away until the end of the month. A lockout is stated in full.
func (s *Step) StatedWait(wait int64) int64 {
	if s.Shares <= 1 {
		return wait
	}
	return min(wait, max(maxShareWait, s.Penalty.Wait(s.Level.Now)))
}
