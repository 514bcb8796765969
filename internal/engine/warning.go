package engine

import (
	"context"
	"math"
)

// This file finds the one step whose charge takes a key up to its bucket's WarnAt, so that each
// crossing gives one warning.

// warnThreshold returns how many tokens must be in use for the key of s to be near its limit.
func (s *Step) warnThreshold() int64 {
	return max(int64(math.Round(s.Limit.Bucket.WarnAt*float64(s.Limit.Burst))), 1)
}

// takeAndWarn takes the cost of s for a call that passes after wait. It sets s.Crossed if that
// takes the key up to the warning threshold.
func (s *Step) takeAndWarn(wait int64) (taken int64) {
	taken = s.takeForAllShares(&s.Level, s.Cost, wait)
	if s.Limit.Bucket.WarnAt > 0 {
		then := s.Level
		if wait > 0 {
			then.Advance(wait)
		}
		used, warnThreshold := then.Used(), s.warnThreshold()
		s.Crossed = used >= warnThreshold && used-s.timesShares(s.Cost) < warnThreshold
	}
	return taken
}

// StaysCrossed is for a step whose charge crossed the warning threshold and was then undone. It
// reports whether the key is still at the threshold. If so, other calls have drawn meanwhile
// without being seen to cross it, and the warning is still due. It brings the level of s up to
// date.
func (e *Engine) StaysCrossed(ctx context.Context, s *Step) bool {
	peek := []Step{{Limit: s.Limit, Key: s.Key, Hash: s.Hash, Joined: s.Joined}}
	if _, err := e.Run(context.WithoutCancel(ctx), Peek, peek); err != nil {
		return false
	}
	s.Level = peek[0].Level
	return s.Level.Used() >= s.warnThreshold()
}
