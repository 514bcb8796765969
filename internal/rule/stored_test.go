package rule_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/rule"
)

func TestAStoredValueWhoseSlackIsAWholeTickCountsAsNone(t *testing.T) {
	limit := new(rule.NewRate(7, rule.Day, 7, false, rule.Micro))
	decode := func(slack int64) rule.State {
		return rule.Decode(limit.Append(rule.AppendNumbers(nil, 2000, slack, 1000)), limit, 1000*rule.Micro).State
	}
	assert.Equal(t, limit.N-1, decode(limit.N-1).Slack)
	assert.Zero(t, decode(limit.N))
}
