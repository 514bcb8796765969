package tally_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/tally"
)

type series map[string]float64

// newTally returns a tally, and a function that returns its series that are not 0.
// A histogram's figure is its sum.
func newTally() (*tally.Tally, func() series) {
	sums := series{}
	counts := tally.New(func(m *tally.Metric, labels []string) tally.Recorder {
		return func(_ context.Context, seconds float64) { sums[fmt.Sprint(m.OTelName, labels)] += seconds }
	})
	return counts, func() series {
		all := maps.Clone(sums)
		for _, s := range counts.Samples() {
			if s.Value != 0 {
				all[fmt.Sprint(s.Metric.OTelName, s.Labels)] = float64(s.Value)
			}
		}
		return all
	}
}

func TestWhichEventFeedsWhichMetric(t *testing.T) {
	b, broken := ratelimit.New().Bucket("b", ratelimit.PerHour(1)), errors.New("broken")
	for _, c := range []struct {
		event ratelimit.Event
		want  series
	}{
		{ratelimit.Event{Kind: ratelimit.EventAdmitted, Bucket: b, Cost: 5}, series{"ratelimit.decisions[b admitted none]": 1}},
		{ratelimit.Event{Kind: ratelimit.EventAdmitted, Bucket: b, Duration: 2 * time.Second}, series{"ratelimit.decisions[b admitted none]": 1, "ratelimit.held[b]": 2}},
		{ratelimit.Event{Kind: ratelimit.EventRefused, Bucket: b, Reason: ratelimit.LockedOut}, series{"ratelimit.decisions[b refused locked_out]": 1}},
		{ratelimit.Event{Kind: ratelimit.EventWouldRefuse, Bucket: b, Reason: ratelimit.Shed}, series{"ratelimit.decisions[b would_refuse shed]": 1}},
		{ratelimit.Event{Kind: ratelimit.EventNearLimit, Bucket: b}, series{"ratelimit.near_limit[b]": 1}},
		{ratelimit.Event{Kind: ratelimit.EventForgotten, Bucket: b, Keys: 7}, series{"ratelimit.forgotten_keys[b]": 7}},
		{ratelimit.Event{Kind: ratelimit.EventAuthFailed, Err: broken}, series{"ratelimit.auth.errors[]": 1}},
		{ratelimit.Event{Kind: ratelimit.EventStoreCall, Duration: time.Second}, series{"ratelimit.store.call.duration[]": 1}},
		{ratelimit.Event{Kind: ratelimit.EventStoreCall, Duration: time.Second, Err: broken}, series{"ratelimit.store.call.duration[]": 1, "ratelimit.store.errors[]": 1}},
		{ratelimit.Event{Kind: ratelimit.EventFallback, Err: broken}, series{"ratelimit.store.fallbacks[]": 1}},
		{ratelimit.Event{Kind: ratelimit.EventFailedClosed, Err: broken}, series{"ratelimit.store.failed_closed[]": 1}},
		{ratelimit.Event{Kind: ratelimit.EventStoreDown, Err: broken}, series{"ratelimit.store.down[]": 1}},
		{ratelimit.Event{Kind: 200}, series{}},
		{ratelimit.Event{Kind: ratelimit.EventRefused, Bucket: b, Reason: 200}, series{}},
	} {
		counts, read := newTally()
		o := counts.NewObserver()
		o.Observe(&c.event)
		assert.Equal(t, c.want, read(), c.event)
		runtime.KeepAlive(o)
	}
}

func TestEveryReasonHasASeriesFromTheDeclaration(t *testing.T) {
	counts, _ := newTally()
	counts.NewObserver().Observe(&ratelimit.Event{Kind: ratelimit.EventDeclared, Bucket: ratelimit.New().Bucket("b", ratelimit.PerHour(1))})

	var labels [][]string
	for _, s := range counts.Samples() {
		assert.Contains(t, tally.Metrics(), s.Metric)
		labels = append(labels, s.Labels)
	}
	for n := range 256 {
		if reason := ratelimit.Reason(n).String(); n > 0 && !strings.HasPrefix(reason, "Reason(") {
			assert.Contains(t, labels, []string{"b", "refused", reason})
			assert.Contains(t, labels, []string{"b", "would_refuse", reason})
		}
	}
}

func TestTheStoreIsDownWhileAnyLiveObserverFindsItSo(t *testing.T) {
	counts, read := newTally()
	down, up := &ratelimit.Event{Kind: ratelimit.EventStoreDown}, &ratelimit.Event{Kind: ratelimit.EventStoreUp}
	kept, dropped := counts.NewObserver(), counts.NewObserver()

	kept.Observe(down)
	dropped.Observe(down)
	assert.Equal(t, series{"ratelimit.store.down[]": 1}, read())
	kept.Observe(up)
	assert.Equal(t, series{"ratelimit.store.down[]": 1}, read())

	runtime.KeepAlive(dropped)
	runtime.GC()
	assert.Empty(t, read())

	kept.Observe(up) // overtakes the start of its outage
	kept.Observe(down)
	assert.Empty(t, read())
	runtime.KeepAlive(kept)
}
