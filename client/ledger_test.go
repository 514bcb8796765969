package client

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAFloodOfAccountsIsBoundedAndLeavesAPauseInPlace(t *testing.T) {
	var l ledger
	now := time.Now()
	exchange := func(account id, status int, headers string) {
		now = now.Add(time.Millisecond)
		pass, _ := l.enter(now, target{account: account, route: account}, true, false)
		l.record(now, pass, paced.readAdvice(response(status, headers), now))
	}
	exchange(0, 429, standardHeaders+"\nRetry-After: 3600")
	exchange(1, 429, "Retry-After: 3600")
	for account := range id(3 * maxEntries) {
		exchange(2+account, 200, standardHeaders)
	}

	assert.Len(t, l.routes.entries, maxEntries)
	assert.Len(t, l.counters.entries, maxEntries)
	for account := range id(2) {
		_, h := l.enter(now, target{account: account, route: account}, true, false)
		assert.Greater(t, h.wait, 59*time.Minute)
	}
}
