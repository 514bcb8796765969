package main

import (
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/examples/internal/demotest"
)

func (s *service) limits(key string) map[string]string {
	return demotest.Decode[struct{ Limits map[string]string }](s.t, s.get(key, "/config")).Limits
}

func TestARaiseAppliesAtTheNextTickAndForgivesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t)
		s.override(`{"acme": {"playback": 100}}`)
		s.post(acme, batchOf(times(100, aPlay)))
		require.Equal(t, http.StatusTooManyRequests, s.post(acme, aPlay).Status)

		require.NoError(t, os.WriteFile(s.file.path, []byte(`{"acme": {"playback": 1000}}`), 0o600))
		ticks := make(chan time.Time, 2)
		ticks <- time.Now()
		ticks <- time.Now()
		close(ticks)
		s.file.watch(ticks)
		assert.Equal(t, 900, s.left())
		assert.Equal(t, 2, strings.Count(s.logged(), "the overrides are applied"), "once for each change")
	})
}

func TestConfigShowsTheCallersOwnLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t)
		s.override(`{"acme": {"playback": "unlimited", "catalog": "50/s burst 100", "creatives": 10, "video": 0}}`)
		assert.Equal(t, map[string]string{
			"playback": "unlimited", "catalog": "50/s burst 100", "creatives": "10/min fixed window",
			"videos": "600/min fixed window", "video": "0/min fixed window", "config": "600/min fixed window",
		}, s.limits(acme))
		assert.Equal(t, "10800/min", s.limits(globex)["playback"])

		s.override(`{}`)
		assert.Equal(t, s.limits(globex), s.limits(acme))
	})
}

func TestAFileIsReadAsPeopleSaveIt(t *testing.T) {
	for _, text := range []string{
		"\ufeff{\r\n\t\"acme\": {\r\n\t\t\"playback\": 30000\r\n\t}\r\n}\r\n",
		`{" ACME ": {"Playback ": " 30,000 Per Minute "}}`,
		`{"acme": {"playback": " 30000 "}, "globex": {}}`,
		`{"acme": {"playback": "30,000"}}`,
		`{"acme": {"playback": 30000.0}}`,
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newService(t)
			s.override(text)
			assert.Equal(t, "30000/min", s.limits(acme)["playback"], s.logged())
		})
	}
}

func TestABrokenFileChangesNothingAndIsLoggedOnceWithTheCause(t *testing.T) {
	const good = `{"acme": {"catalog": 7}, `
	for text, cause := range map[string]string{
		"":                                     "line 1 is not JSON",
		good + "\n}":                           "line 2 is not JSON",
		"null":                                 "write an object",
		good + `"globex": 5}`:                  "globex: write an object",
		good + `"initech": {}}`:                `no organisation \"initech\"`,
		good + `"acme-key-1": {}}`:             "an API key stands where the organisation belongs",
		good + `"Acme": {}}`:                   `\"acme\" is there twice`,
		good + `"globex": {"playbak": 5}}`:     `globex: there is no counter \"playbak\"`,
		good + `"globex": {"playback": -5}}`:   "globex: playback: ",
		good + `"globex": {"playback": 1.5}}`:  "write a whole count",
		good + `"globex": {"playback": null}}`: "write a whole count",
		good + `"globex": {"video": "1/1.0000001s"}}`: "whole seconds",
		strings.Repeat(" ", 1<<20) + "{}":             "larger than 1 MiB",
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newService(t)
			s.override(`{"acme": {"playback": 5}}`)
			before := s.limits(acme)
			s.override(text)
			s.file.load()
			assert.Equal(t, before, s.limits(acme), cause)
			assert.Equal(t, 1, strings.Count(s.logged(), cause), s.logged())
			assert.NotContains(t, s.logged(), acme)
		})
	}
}

func TestAFileThatIsGoneKeepsTheLastGoodLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t)
		s.file.load()
		assert.NotContains(t, s.logged(), "ERROR", "there has been none yet")
		s.override(`{"acme": {"playback": 5}}`)
		require.NoError(t, os.Remove(s.file.path))
		s.file.load()
		assert.Equal(t, "5/min", s.limits(acme)["playback"])
		assert.Contains(t, s.logged(), "ERROR")
	})
}
