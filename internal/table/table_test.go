package table

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/rule"
)

func TestACallThatReadTheClockFirstAndCameLastSeesTheLaterTime(t *testing.T) {
	locks := NewLocks(1_000_000)
	early, late := rule.Time{Mono: 100, Steady: 100}, rule.Time{Mono: 105, Steady: 105}
	locks.Lock(locks.Of(2), &late)
	locks.Unlock(locks.Of(2), &late)
	locks.Lock(locks.Of(2)|locks.Of(4), &early)
	assert.Equal(t, rule.Time{Mono: 105, Steady: 105}, early)
}

func TestAKeyIsSavedThoughSavingOthersHasMovedIt(t *testing.T) {
	rate, now := rule.NewRate(1, 1000, 10, false, 1), rule.Time{}
	keys := Table{Locks: new(NewLocks(1000))}
	take := func(hash uint64, between func()) int64 {
		var level rule.Level
		at := keys.Load(hash, &level, &rate, &now)
		level.Take(1, 0)
		between()
		keys.Save(hash, &level, at)
		return level.Used()
	}
	take(1, func() {})
	take(1, func() {
		for i := range uint64(100) {
			take((i+1)<<57, func() {})
		}
	})
	assert.EqualValues(t, 3, take(1, func() {}))
}
