package recipes

import (
	"crypto/rand"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fakestore"
)

// signTestTicket returns a different ticket each time.
func signTestTicket(_, viewer string, _ time.Time) string { return viewer + " " + rand.Text() }

func TestATicketIsReusedForTenMinutesEvenWithNoTokensLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		issue := newTicketIssuer(ratelimit.New(), signTestTicket)
		ticket := func(tenant, viewer string) string {
			got, err := issue(t.Context(), tenant, viewer)
			require.NoError(t, err)
			return got
		}
		first := ticket("acme", "ann")
		for i := range 599 {
			ticket("acme", strconv.Itoa(i))
		}
		_, err := issue(t.Context(), "acme", "bob")
		require.Equal(t, refusedError{100 * time.Millisecond}, err)
		assert.Equal(t, first, ticket("acme", "ann"))
		assert.NotEqual(t, first, ticket("globex", "ann"))

		time.Sleep(10 * time.Minute)
		assert.Equal(t, first, ticket("acme", "ann"))
		time.Sleep(time.Second)
		assert.NotEqual(t, first, ticket("acme", "ann"))
	})
}

func TestABatchOfTicketsCountsEachViewerOnceAcrossServers(t *testing.T) {
	store := new(fakestore.Store)
	var first string
	for server := range 2 {
		l, tickets := newSharedTickets(store)
		playback := l.Bucket("playback", ratelimit.PerHour(2))
		got := ticketsForViewers(t.Context(), l, playback, tickets, signTestTicket, "acme", []string{"ann", "ann", "bob", "cy"})
		if server == 0 {
			first = got[0].Value
		}
		assert.Contains(t, first, "ann ")
		assert.Equal(t, []string{first, first}, []string{got[0].Value, got[1].Value})
		assert.Contains(t, got[2].Value, "bob ")
		require.ErrorAs(t, got[3].Err, new(refusedError))
	}
}
