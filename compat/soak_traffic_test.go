package compat

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

// tenant is the first part of every key in the soak, which is the part that an override names.
const tenant = "tenant"

// traffic is one caller's calls on one family, until ctx ends.
func (f *fleet) traffic(ctx context.Context, t *testing.T, caller, family int) {
	random := rand.New(rand.NewPCG(uint64(caller), uint64(family)))
	for pace := time.Tick(30 * time.Millisecond); ctx.Err() == nil; <-pace {
		f.turning.RLock()
		at := []*ledger{f.current, f.lasting}[random.IntN(2)]
		c := f.newCall(t, f.soakers[caller%len(f.soakers)], at, family)
		if random.IntN(10) == 0 {
			c.changeLimit(random)
		} else {
			c.act(random)
		}
		f.turning.RUnlock()
		f.calls.Add(1)
	}
}

// A soakCall is one call on a key, which it enters in that key's account.
type soakCall struct {
	t       *testing.T
	fleet   *fleet
	soaker  *soaker
	family  *family
	bucket  *ratelimit.Bucket
	draw    ratelimit.Draw
	account *account

	began     time.Time
	losses    int64 // those of the fleet when the call began
	fallbacks int64 // likewise
	fellBack  atomic.Bool
	refused   bool // by the store, for want of tokens or in a lockout

	decisions []ratelimit.Decision
	places    int // that the account has in flight for it
}

// soakCallKey is the key of a call in its context.
type soakCallKey struct{}

func (f *fleet) newCall(t *testing.T, s *soaker, at *ledger, i int) *soakCall {
	t.Helper()
	c := &soakCall{t: t, fleet: f, soaker: s, family: &families[i], bucket: s.buckets[i], account: &at.accounts[i]}
	c.began, c.losses, c.fallbacks = time.Now(), f.losses.Load(), f.fallbacks.Load()
	if c.draw = c.bucket.For(tenant, at.key); c.family.under {
		c.draw = c.draw.Under(c.family.limits[rand.IntN(2)])
	}
	return c
}

// act draws in one of several ways.
func (c *soakCall) act(random *rand.Rand) {
	ctx, cancel := context.WithCancel(c.context())
	defer cancel()
	switch random.IntN(7) {
	case 0, 1:
		c.take(ctx, 1, c.draw)
	case 2:
		c.take(ctx, 2, c.draw, c.draw.HoldUpTo(50*time.Millisecond))
	case 3:
		c.take(ctx, 1, c.soaker.crowd.For(strconv.Itoa(random.Int())), c.draw.HoldUpTo(120*time.Millisecond))
	case 4:
		defer time.AfterFunc(time.Duration(random.IntN(30))*time.Millisecond, cancel).Stop()
		c.take(ctx, 1, c.draw.HoldUpTo(time.Second))
	case 5:
		decisions, err := c.soaker.TakeBatch(ctx, c.draw.ShedBelow(0.2), c.draw.HoldUpTo(50*time.Millisecond), c.draw)
		if c.failed(err) {
			c.account.doubt(3)
			return
		}
		for _, d := range decisions {
			c.enter(d, 1)
		}
	case 6:
		d, err := c.soaker.Take(ctx, c.draw)
		if c.failed(err) || d.Allowed {
			c.account.doubt(1) // A refund that does not reach the store leaves the token used.
			c.failed(c.soaker.Refund(ctx, d, c.draw))
		}
	}
	if c.places > 0 {
		time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond)
	}
	c.release()
}

func (c *soakCall) context() context.Context {
	return context.WithValue(context.Background(), soakCallKey{}, c)
}

// take makes a call whose draws cost the key that many tokens in all.
func (c *soakCall) take(ctx context.Context, cost int, draws ...ratelimit.Draw) {
	if d, err := c.soaker.Take(ctx, draws...); c.failed(err) {
		c.account.doubt(cost)
	} else {
		c.enter(d, cost)
	}
}

// changeLimit gives the key one of its family's two limits, in one of the ways that there are.
func (c *soakCall) changeLimit(random *rand.Rand) {
	limit := c.family.limits[random.IntN(2)]
	switch random.IntN(8) {
	case 0:
		c.failed(c.bucket.Override(c.context(), tenant, limit, time.Now().Add(2*time.Second)))
	case 1:
		c.failed(c.bucket.RemoveOverride(c.context(), tenant))
	case 2:
		c.failed(c.bucket.SetOverrides(map[string]ratelimit.Limit{tenant: limit}))
	case 3, 4:
		c.failed(c.bucket.SetOverrides(nil))
	default:
		if !c.family.under {
			c.failed(c.bucket.SetLimit(limit))
		}
	}
}

// failed reports whether there is an error. Only a cancellation or an unavailable store may cause one.
func (c *soakCall) failed(err error) bool {
	if !errors.Is(err, context.Canceled) && !errors.Is(err, ratelimit.ErrUnavailable) {
		assert.NoError(c.t, err, c.family.name)
	}
	return err != nil
}

// enter adds a decision to the account. The bounds are on what the store decides, so a fallback is only a doubt.
func (c *soakCall) enter(d ratelimit.Decision, cost int) {
	c.decisions = append(c.decisions, d)
	// One held call may ask the store for those behind it, which then hear of no fallback.
	if c.fellBack.Load() || d.Held > 0 && c.fleet.fallbacks.Load() > c.fallbacks {
		if d.Allowed {
			c.account.doubt(cost)
		}
		return
	}
	a := c.account
	a.mu.Lock()
	defer a.mu.Unlock()
	// Places and locks go with the store's data, so they are compared only between two losses.
	now, intact := time.Now(), c.losses == c.fleet.losses.Load()
	if intact && a.losses != c.losses {
		a.losses, a.inFlight, a.lockedUntil = c.losses, 0, time.Time{}
	}
	if !d.Allowed {
		c.refused = d.Reason == ratelimit.Exhausted || d.Reason == ratelimit.LockedOut
		a.refused++
		if intact && c.family.locks && d.Reason == ratelimit.Exhausted {
			a.lockedFrom, a.lockedUntil = now, c.began.Add(firstLockout)
		}
		return
	}
	a.admitted += cost
	if d.Held > 0 {
		a.held++
	}
	if intact && c.began.After(a.lockedFrom) && now.Before(a.lockedUntil) {
		a.pastLock++
	}
	if intact && c.family.most == nil {
		c.places += cost
		a.inFlight += cost
		a.peak = max(a.peak, a.inFlight)
	}
}

// release frees the call's places, if it has any.
func (c *soakCall) release() {
	c.account.mu.Lock()
	if c.account.losses == c.losses {
		c.account.inFlight -= c.places
	}
	c.account.mu.Unlock()
	for _, d := range c.decisions {
		c.failed(c.soaker.Release(c.context(), d))
	}
}
