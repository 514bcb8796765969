package ratelimit_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestAQuotaSurvivesJSON(t *testing.T) {
	g := newRig(t)
	quotas := g.take(g.Bucket("day", ratelimit.PerDay(1000)).For("secret").Cost(12)).Quotas()
	text, err := json.Marshal(quotas)
	require.NoError(t, err)
	assert.JSONEq(t, `[{"bucket":"day","limit":"1000/day","used":12,"remaining":988,"reset":1037}]`, string(text))

	var back []ratelimit.Quota
	require.NoError(t, json.Unmarshal(text, &back))
	quotas[0].Reset = 1037 * time.Second
	assert.Equal(t, quotas, back)

	text, err = json.Marshal([]any{ratelimit.Decision{}.Quotas(), ratelimit.Quota{}})
	require.NoError(t, err)
	assert.JSONEq(t, `[[], {"bucket":"","used":0,"remaining":0,"reset":0}]`, string(text))
}

func TestDecisionsAreComparableAndOutliveLaterCalls(t *testing.T) {
	g := newRig(t)
	b := g.Bucket("b", ratelimit.PerHour(5))
	long := []ratelimit.Draw{b.For("1"), b.For("2"), b.For("3"), b.For("4").Cost(2)}
	d := g.take(long...)
	before := d.Quotas()
	g.take(long...)
	assert.Equal(t, before, d.Quotas())
	assert.True(t, map[ratelimit.Decision]bool{d: true}[d])
	assert.Equal(t, ratelimit.Unlimited, ratelimit.Decision{}.Limit())
	assert.Zero(t, ratelimit.Decision{}.Time())
}
