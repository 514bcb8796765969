package fleet_test

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

// A member is a server on a rig, with one bucket named "b".
type member struct {
	limiter *ratelimit.Limiter
	rig     *rig
	bucket  *ratelimit.Bucket
	k       ratelimit.Draw // for the key "k"
	cutOff  atomic.Bool    // it alone cannot reach the store
}

// members returns n servers that have all seen the key "k", and each other. That takes a second.
func (r *rig) members(n int, limit ratelimit.Limit, opts ...ratelimit.BucketOption) (all []*member) {
	for range n {
		m := &member{rig: r}
		m.limiter = r.serverOn(func(ctx context.Context, keys []string, change change) error {
			if m.cutOff.Load() {
				return errRefused
			}
			return r.update(ctx, keys, change)
		})
		m.bucket = m.limiter.Bucket("b", limit, opts...)
		m.k = m.bucket.For("k")
		m.take(m.k.Cost(0))
		all = append(all, m)
	}
	time.Sleep(time.Second)
	return all
}

func (m *member) take(draw ratelimit.Draw) ratelimit.Decision {
	d, err := m.limiter.Take(m.rig.Context(), draw)
	assert.NoError(m.rig, err)
	return d
}

// passing returns how many of n calls pass. It releases none of them.
func (m *member) passing(n int, draw ratelimit.Draw) (passed int) {
	for range n {
		if m.take(draw).Allowed {
			passed++
		}
	}
	return passed
}

func (m *member) release(d ratelimit.Decision) {
	assert.NoError(m.rig, m.limiter.Release(m.rig.Context(), d))
}

func (m *member) refund(d ratelimit.Decision, draw ratelimit.Draw) {
	assert.NoError(m.rig, m.limiter.Refund(m.rig.Context(), d, draw))
}

func (m *member) peek(draw ratelimit.Draw) ratelimit.Decision {
	d, err := m.limiter.Peek(m.rig.Context(), draw)
	assert.NoError(m.rig, err)
	return d
}

func (m *member) used(draw ratelimit.Draw) int { return m.peek(draw).Quotas()[0].Used }

// sleepUntil sleeps until the given time has passed since fake time began, at midnight UTC on 1 January 2000.
func sleepUntil(d time.Duration) {
	time.Sleep(time.Until(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).Add(d)))
}
