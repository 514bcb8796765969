package ratelimit

import (
	"math/bits"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/intern"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// Under returns d with a limit of its own, such as the customer's plan from your database. That limit
// replaces the bucket's for this draw, unless the key has an override. What a key has used stays used
// when its limit changes. Pass the limit with every draw for the key, also to [Limiter.Peek] and
// [Limiter.Charge]: a draw without it is under the bucket's limit.
//
// A limit that is not valid, or is not of the bucket's family, makes the call an error. Each
// limit takes memory only while it is in use.
func (d Draw) Under(limit Limit) Draw {
	if o := d.opts; o != nil && o.bucket.limiter != nil {
		d.opts = o.under(limit)
	}
	return d
}

// A plan is a limit that was passed to Under, prepared for one bucket. A bucket keeps the plans that are in use.
type plan struct {
	opts     drawOptions // of a draw with a key of one part, and no hold or shed
	calendar rule.Calendar
	limit    bucketLimit
	recent   atomic.Pointer[recentOptions] // of its other draws
}

type plans = intern.Table[Limit, plan]

// under returns o with another limit.
func (o *drawOptions) under(limit Limit) *drawOptions {
	b := o.bucket
	p, err := b.planOf(limit)
	if o == &b.onePart && err == nil {
		return &p.opts
	}
	want := *o
	want.plan, want.fault = p, nil
	if err != nil {
		want.fault = new(err)
	}
	return want.intern()
}

// planOf returns the plan of a limit.
func (b *Bucket) planOf(limit Limit) (*plan, error) {
	hash := limit.hash()
	if all := b.plans.Load(); all != nil {
		if e := all.Find(hash, limit); e != nil {
			return &e.Value, nil
		}
	}
	e := &intern.Entry[Limit, plan]{Key: limit}
	p, l := &e.Value, b.limiter
	if err := b.prepareIn(&p.limit, &p.calendar, e.Key); err != nil {
		return nil, err
	}
	if err := b.adoptFamily(e.Key); err != nil {
		return nil, err
	}
	p.limit.Drawn, p.opts = true, drawOptions{bucket: b, limiter: l, plan: p}
	if b.plans.Load() == nil {
		b.plans.CompareAndSwap(nil, intern.New[Limit, plan](l.engine.Shards(), l.maxKeys))
	}
	return &b.plans.Load().Add(hash, e, time.Duration(l.engine.Clock.Now().Mono)).Value, nil
}

var limitSeeds = [...]uint64{rand.Uint64(), rand.Uint64(), rand.Uint64(), rand.Uint64()}

// hash is several times as fast as maphash.Comparable, which would show in the time of a draw.
func (l Limit) hash() uint64 {
	mix := func(a, b uint64) uint64 {
		hi, lo := bits.Mul64(a, b)
		return hi ^ lo
	}
	amounts := mix(uint64(l.count)^limitSeeds[0], uint64(l.burst)^limitSeeds[1])
	windows := mix(uint64(l.period)^limitSeeds[2], uint64(l.traits)^limitSeeds[3])
	return mix(amounts, windows)
}
