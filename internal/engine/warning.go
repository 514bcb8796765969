package engine

import (
	"context"
	"math"
)

// This file finds the one step whose charge takes a key up to its bucket's WarnAt.

// mark returns the tokens in use from which the key of s is near its limit.
func (s *Step) warnThreshold() int64 {
	return max(int64(math.Round(s.Limit.Bucket.WarnAt*float64(s.Limit.Burst))), 1)
}

// use takes the cost of s for a call that passes after wait, and notes whether that crosses the mark.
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

// StaysCrossed reports whether the key of s, whose charge crossed the mark and was then
// undone, is still at the mark. Other calls have then drawn meanwhile, and none of them has crossed it.
// It brings the level of s up to date.
func (e *Engine) StaysCrossed(ctx context.Context, s *Step) bool {
	peek := []Step{{Limit: s.Limit, Key: s.Key, Hash: s.Hash, Joined: s.Joined}}
	if _, err := e.Run(context.WithoutCancel(ctx), Peek, peek); err != nil {
		return false
	}
	s.Level = peek[0].Level
	return s.Level.Used() >= s.warnThreshold()
}
