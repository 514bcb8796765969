package ratelimit_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestAllowIsTakeOfOneToken(t *testing.T) {
	g := newRig(t)
	for _, c := range []struct {
		bucket *ratelimit.Bucket
		want   []bool
	}{
		{g.Bucket("two", ratelimit.PerSecond(2)), []bool{true, true, false}},
		{g.Bucket("closed", ratelimit.PerSecond(0)), []bool{false, false, false}},
		{g.Bucket("open", ratelimit.Unlimited), []bool{true, true, true}},
		{g.Bucket("shadow", ratelimit.PerSecond(1), ratelimit.Shadow()), []bool{true, true, true}},
	} {
		b := c.bucket
		assert.Equal(t, c.want, []bool{b.Allow("a", "b"), g.take(b.For("a", "b")).Allowed, b.Allow("a", "b")}, b.Name())
	}
}

func TestALimitThatIsNotValidChangesNothing(t *testing.T) {
	g := newRig(t)
	b := g.Bucket("b", ratelimit.PerMinute(10))
	require.NoError(t, b.SetOverrides(map[string]ratelimit.Limit{"acme": ratelimit.PerMinute(20)}))
	require.ErrorContains(t, b.SetLimit(ratelimit.PerMinute(-1)), "the count is negative")
	err := b.SetOverrides(map[string]ratelimit.Limit{"acme": ratelimit.PerMinute(30), "secret": {}})
	require.ErrorContains(t, err, "the limit is not set")
	assert.NotContains(t, err.Error(), "secret")
	assert.Equal(t, []int{20, 10}, []int{g.left(b.For("acme")), g.left(b.For("other"))})
	assert.Equal(t, []ratelimit.Limit{ratelimit.PerMinute(20), ratelimit.PerMinute(10)}, []ratelimit.Limit{b.Limit("acme", "x"), b.Limit()})
}

func TestAThousandAndAHundredAMinuteAlternateOnOneKey(t *testing.T) {
	c := &handClock{noon}
	b := ratelimit.New(ratelimit.WithClock(c)).Bucket("b", ratelimit.PerMinute(1000))
	passed := 0
	for i := range 60_000 {
		require.NoError(t, b.SetLimit(ratelimit.PerMinute([]int{1000, 100}[i%2])))
		if b.Allow("k") {
			passed++
		}
		c.now = c.now.Add(time.Millisecond)
	}
	assert.Equal(t, 1999, passed)
}

func TestANilBucketAdmitsNothingAndDoesNotPanic(t *testing.T) {
	missing := map[string]*ratelimit.Bucket{}["gold"]
	assert.False(t, missing.Allow("k"))
	require.Error(t, missing.Limit("k").Validate())
	assert.Contains(t, panicOf(func() { missing.By(everyone) }), "nil bucket")
}

func TestALimiterListsItsBucketsWithTheirLimitsAndOverrides(t *testing.T) {
	g := newRig(t)
	send, read := g.Bucket("send", ratelimit.PerMinute(10)), g.Bucket("read", ratelimit.Unlimited)
	panicOf(func() { g.Bucket("send", ratelimit.PerMinute(1)) })
	overrides := map[string]ratelimit.Limit{"": ratelimit.PerMinute(1), "staff": ratelimit.Unlimited}
	require.NoError(t, send.SetOverrides(overrides))

	assert.Equal(t, []*ratelimit.Bucket{send, read}, g.Buckets())
	assert.Equal(t, overrides, send.Overrides())
	assert.Empty(t, read.Overrides())
	assert.Equal(t, ratelimit.PerMinute(10), send.BaseLimit())
	assert.Equal(t, ratelimit.PerMinute(1), send.Limit(), "the empty key's")

	clear(g.Buckets())
	clear(send.Overrides())
	assert.Equal(t, overrides, g.Buckets()[0].Overrides(), "the caller got copies")
}

func TestMoreThan64BucketsKeepTheirKeysApartAndAddUpTheirDraws(t *testing.T) {
	g := newRig(t)
	var draws []ratelimit.Draw
	for i := range 130 {
		draws = append(draws, g.Bucket(string(rune('!'+i%65))+string(rune('a'+i/65)), ratelimit.PerHour(5)).For("k"))
	}
	quotas := g.take(append(draws, draws[129])...).Quotas()
	require.Len(t, quotas, 130)
	assert.Equal(t, []int{1, 1, 2}, []int{quotas[1].Used, quotas[65].Used, quotas[129].Used})
}

func TestABucketKeepsToTheFamilyOfItsFirstLimit(t *testing.T) {
	b := ratelimit.New().Bucket("b", ratelimit.Unlimited)
	sliding := ratelimit.PerHour(5).SlidingWindow()
	require.ErrorContains(t, b.SetOverrides(map[string]ratelimit.Limit{"a": ratelimit.AtOnce(1), "b": sliding}), "not all of one family")
	require.NoError(t, b.SetOverrides(map[string]ratelimit.Limit{"a": sliding, "b": ratelimit.Unlimited}), "an error has changed nothing")
	require.ErrorContains(t, b.SetLimit(ratelimit.PerMonth(5)), "another family")
	require.NoError(t, b.SetOverrides(nil))
	require.ErrorContains(t, b.SetOverrides(map[string]ratelimit.Limit{"a": ratelimit.AtOnce(1)}), "another family")
	require.NoError(t, b.SetLimit(sliding))
}
