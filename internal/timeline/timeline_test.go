package timeline

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/rule"
)

// The system's wall clock cannot be stepped in a test, so these feed followWall
// what it would read.
func TestAStepOfTheWallClockMovesWindowsAndLeavesContinuousRefillAlone(t *testing.T) {
	const sec = int64(time.Second)
	steady, window := rule.NewRate(1, 60*sec, 1, false, 1), rule.NewRate(1, 60*sec, 1, true, 1)
	start := rule.Time{Skew: -6001 * sec} // one second into a minute
	waitAfter := func(rate *rule.Rate, step int64) int64 {
		var l rule.Level
		l.Load(rule.State{}, rate, start)
		l.Take(1, 0)
		now := followWall(start, start.Unix()+step)
		assert.Equal(t, start.Unix()+step, now.Unix())
		l.Load(l.State(), rate, now)
		return l.Wait(1) / sec
	}
	for step, windowWait := range map[int64]int64{3600: 0, 30: 29, -3: 62, -3600: 59, -3620: 19} {
		assert.EqualValues(t, 60, waitAfter(&steady, step*sec), step)
		assert.Equal(t, windowWait, waitAfter(&window, step*sec), step)
	}
}

func TestTheWallClockIsReadAgainWithinASecond(t *testing.T) {
	var tl Timeline
	tl.Now()
	stale := *tl.anchor.Load()
	stale.read, stale.at.Steady = stale.read.Add(-time.Second), stale.at.Steady-int64(time.Hour)
	tl.anchor.Store(&stale)
	assert.WithinDuration(t, time.Now(), time.Unix(0, tl.Now().Unix()), time.Minute)
}
