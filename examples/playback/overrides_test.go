package main

import (
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/examples/internal/demotest"
)

func (s *service) limits(key string) map[string]string {
	return demotest.Decode[struct{ Limits map[string]string }](s.t, s.get(key, "/config")).Limits
}

func TestARaiseAppliesAtOnceAndForgivesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t)
		s.override(`{"playback": {"overrides": {"acme": "100/min"}}}`)
		s.post(acme, batchOf(times(100, aPlay)))
		require.Equal(t, http.StatusTooManyRequests, s.post(acme, aPlay).Status)

		s.override(`{"playback": {"overrides": {"acme": "1000/min"}}}`)
		assert.Equal(t, 900, s.left())
	})
}

func TestConfigShowsTheCallersOwnLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t)
		s.override(`
playback:  {overrides: {acme: unlimited}}
catalog:   {overrides: {acme: 50/s burst 100}}
creatives: {overrides: {acme: 10/min fixed window}}
video:     {overrides: {acme: 0/min fixed window}}
`)
		assert.Equal(t, map[string]string{
			"playback": "unlimited", "catalog": "50/s burst 100", "creatives": "10/min fixed window",
			"videos": "600/min fixed window", "video": "0/min fixed window", "config": "600/min fixed window",
		}, s.limits(acme))
		assert.Equal(t, "10800/min", s.limits(globex)["playback"])

		s.override(`{}`)
		assert.Equal(t, s.limits(globex), s.limits(acme))
	})
}
