package table

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/token"
)

func TestACallThatReadTheClockFirstAndCameLastSeesTheLaterTime(t *testing.T) {
	rate, keys := token.NewRate(2, 1000, 2, false, 1), Table{MaxKeys: 10}
	early, late := token.Time{Mono: 100, Steady: 100}, token.Time{Mono: 105, Steady: 105}
	keys.Try(1, &rate, 1, late)
	o, unix, _ := keys.Try(1, &rate, 1, early)
	assert.Zero(t, o.Wait)
	assert.Equal(t, late.Unix(), unix)
	assert.Equal(t, late, keys.Shard(1).Lock(early))
}
