package client

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAFloodOfAccountsIsBoundedAndLeavesAPauseInPlace(t *testing.T) {
	var tr tracker
	now := time.Now()
	exchange := func(account id, status int, headers string) {
		now = now.Add(time.Millisecond)
		pass, _ := tr.enter(now, target{account: account, route: account}, true, false)
		tr.record(now, pass, paced.readAdvice(response(status, headers), now))
	}
	exchange(0, 429, standardHeaders+"\nRetry-After: 3600")
	exchange(1, 429, "Retry-After: 3600")
	for account := range id(3 * maxEntries) {
		exchange(2+account, 200, standardHeaders)
	}

	assert.Len(t, tr.routes.entries, maxEntries)
	assert.Len(t, tr.counters.entries, maxEntries)
	for account := range id(2) {
		_, h := tr.enter(now, target{account: account, route: account}, true, false)
		assert.Greater(t, h.wait, 59*time.Minute)
	}
}
