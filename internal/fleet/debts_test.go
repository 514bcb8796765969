package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/rule"
)

func TestAClockThatSeemsToStepBackAddsNothingToADebt(t *testing.T) {
	at := func(d time.Duration) rule.Time { return rule.Time{Mono: int64(d), Steady: int64(d)} }
	for _, window := range []bool{false, true} {
		step := &engine.Step{Limit: &engine.Limit{Rate: rule.NewRate(10, int64(time.Hour), 10, window, rule.Micro)}}
		var u use
		u.add(1, step, 1, 0, at(time.Hour))
		assert.EqualValues(t, 1, u.owed(at(time.Hour-time.Millisecond)), window)
	}
}
