package main

import (
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/examples/internal/demotest"
	"github.com/ratelimit/ratelimit/internal/servertest"
)

func TestThePrintedCommandsWork(t *testing.T) {
	out := demotest.Start(t, demotest.Build(t)).Paste(t, "for i in")
	assert.Regexp(t, `(?s)200 OK.*"ticket".*200 OK.*"items".*"10800/min".*ratelimit_decisions_total.*"prefetch_shed"`, out)
}

func TestProcessesOnOneStoreShareTheCeilingAndTheTickets(t *testing.T) {
	store, program := servertest.Start(t, servertest.Redis, nil), demotest.Build(t)
	path := filepath.Join(t.TempDir(), "overrides.json")
	require.NoError(t, os.WriteFile(path, []byte(`{"playback": {"overrides": {"acme": "100/day"}}}`), 0o600))
	servers := make([]server, 3)
	for i := range servers {
		servers[i] = server{http.DefaultClient, demotest.Start(t, program, "-redis", store.URL(), "-redis-timeout", "10s", "-overrides", path).URL}
	}
	onEach := func(bodies ...string) []demotest.Reply { // all at once
		replies := make([]demotest.Reply, len(servers)*len(bodies))
		var wg sync.WaitGroup
		for i := range replies {
			wg.Go(func() { replies[i] = servers[i%len(servers)].post(acme, bodies[i/len(servers)]) })
		}
		wg.Wait()
		return replies
	}

	kept := ticketOf(t, servers[0].post(acme, playFor("first")))
	for i := range 29 {
		replies := onEach(playFor(strconv.Itoa(i)), playFor(strconv.Itoa(i)))
		for _, r := range replies {
			require.Equal(t, ticketOf(t, replies[0]), ticketOf(t, r))
		}
	}

	served := 0
	for _, r := range onEach(batchOf(times(25, aPlay)), batchOf(times(25, aPlay))) {
		for _, a := range answersOf(t, r) {
			if a.Status == http.StatusOK {
				served++
			}
		}
	}
	assert.Equal(t, 100-30, served)
	for _, s := range servers {
		assert.Equal(t, http.StatusTooManyRequests, s.post(acme, aPlay).Status)
		assert.Equal(t, kept, ticketOf(t, s.post(acme, playFor("first"))))
	}

	store.Kill()
	for _, s := range servers {
		assert.Equal(t, kept, ticketOf(t, s.post(acme, playFor("first"))))
		assert.Equal(t, http.StatusTooManyRequests, s.post(acme, playFor("new")).Status)
		assert.NotEmpty(t, ticketOf(t, s.post(globex, playFor("new"))))
	}
}
