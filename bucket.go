package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/fleet"
	"github.com/ratelimit/ratelimit/internal/keymap"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// A Bucket applies a limit to each key on its own. A key is whatever is counted
// apart, such as an address or a customer, and it starts with all of its tokens.
// Declare a bucket with [Limiter.Bucket]. It is safe for concurrent use.
type Bucket struct {
	limiter *Limiter
	limits  atomic.Pointer[limits]
	bit     uint64 // one bit, which few other buckets have; it shows quickly that a chain repeats no bucket

	onePart, manyParts drawOptions // of the draws that For returns

	engine engine.Bucket

	// These are the settings that the engine does not have.
	declared       Limit
	owner          string        // its name in a store
	lapse          time.Duration // 0 for the default
	inOutage       fleet.Mode
	clearOnSuccess bool

	family atomic.Uint32 // of its limits, as traits; 0 while all have been Unlimited

	recent atomic.Pointer[recentOptions] // of draws that hold or shed
	plans  atomic.Pointer[plans]         // nil until a draw brings a limit

	changing     sync.Mutex // held while limits is replaced
	forgottenLog throttle   // of the line about forgotten keys
}

// limits are a bucket's limits at one moment. They are replaced, never changed.
type limits struct {
	base       *bucketLimit
	overrides  *keymap.Map[bucketLimit]
	stored     *storedSet // nil until the bucket has had a stored override
	overridden bool       // there are overrides of either kind
}

// A BucketOption configures a [Bucket] as [Limiter.Bucket] declares it.
type BucketOption func(*bucketSettings)

type bucketSettings struct {
	countRefused, shadow, batched, clearOnSuccess bool

	lockout *rule.Lockout
	warnAt  float64
	lapse   time.Duration
	shared  fleet.BucketSettings
}

// CountRefused makes a bucket keep its charge when a later bucket in the same call
// refuses, or when the call is cancelled while it is held for another bucket. By
// default such a call costs nothing.
func CountRefused() BucketOption { return func(s *bucketSettings) { s.countRefused = true } }

// Shadow makes a bucket count as usual and tell the observer what it would refuse.
// It refuses and holds nothing, and is left out of headers and decisions. Use it to
// try out a limit.
func Shadow() BucketOption { return func(s *bucketSettings) { s.shadow = true } }

// Batched lets a bucket in a shared store answer most calls without a round trip,
// from tokens that it draws ahead. Up to 2.5 % of the burst may then get past the
// limit, and Remaining is approximate. It has no effect in memory. It is for limits that
// refill, and does not go with [Lockout] or [WarnAt], which need exact counts.
func Batched() BucketOption { return func(s *bucketSettings) { s.batched = true } }

// WarnAt raises [EventNearLimit] for the call that takes what a key has used up to the given share of
// its burst, rounded to the nearest token. Of all the servers that share a store, just that call
// raises it. It is raised again once the key has dropped below the share, as in a new month, and reaches it anew.
func WarnAt(share float64) BucketOption {
	need(0 < share && share <= 1, "WarnAt(%v): write a share above 0 and up to 1, such as 0.8", share)
	return func(s *bucketSettings) { s.warnAt = share }
}

// Bucket declares a bucket. Its name appears in headers, metrics and a shared
// store's keys. It panics if the limit is not valid or does not go with the
// options, or if the name is taken or is not 1 to 64 printable ASCII characters.
func (l *Limiter) Bucket(name string, limit Limit, opts ...BucketOption) *Bucket {
	unprintable := func(r rune) bool { return r < ' ' || r > '~' }
	need(strings.TrimSpace(name) != "" && len(name) <= 64 && !strings.ContainsFunc(name, unprintable),
		`bucket name %q: write 1 to 64 printable ASCII characters, as in "send"`, name)
	s := bucketSettings{shared: fleet.BucketSettings{Owner: ":" + name}}
	if l.failClosed {
		s.shared.InOutage = fleet.Fail
	}
	for _, opt := range opts {
		need(opt != nil, "bucket %q: a BucketOption is nil: leave it out", name)
		opt(&s)
	}
	need(!s.batched || s.lockout == nil && s.warnAt == 0, "bucket %q: Lockout and WarnAt need exact counts: leave out Batched", name)
	b := &Bucket{limiter: l, declared: limit, owner: s.shared.Owner, lapse: s.lapse, inOutage: s.shared.InOutage, clearOnSuccess: s.clearOnSuccess, engine: engine.Bucket{
		Name: name, CountRefused: s.countRefused, Shadow: s.shadow, Batched: s.batched, Lockout: s.lockout, WarnAt: s.warnAt,
	}}
	b.onePart, b.manyParts = drawOptions{bucket: b, limiter: l}, drawOptions{bucket: b, limiter: l, joined: true}
	l.engine.Declare(&b.engine, upkeep{b})
	b.limits.Store(&limits{})
	if err := b.SetLimit(limit); err != nil {
		panic(err.Error())
	}

	l.mu.Lock()
	taken := l.byOwner[b.owner] != nil
	if !taken {
		b.engine.Index, b.bit = len(l.buckets), 1<<(len(l.buckets)%64)
		if l.server != nil {
			l.server.Declare(s.shared)
		}
		l.byOwner[b.owner], l.buckets = b, append(l.buckets, b)
	}
	l.mu.Unlock()
	need(!taken, "bucket %q is declared twice: keep the first *Bucket, or choose another name", name)
	if book := l.stored.Load(); book != nil {
		if set := book.Of(b.owner); set != nil {
			b.follow(set)
		}
	}
	l.notify(Event{Kind: EventDeclared, Bucket: b})
	return b
}

// Name returns the name that b was declared with.
func (b *Bucket) Name() string { return b.engine.Name }

// Len returns how many keys b holds in this process's memory. That includes keys
// whose tokens are all back, until they are cleared away.
func (b *Bucket) Len() int { return b.engine.Len() }

// Allow draws one token for a key and reports whether it was admitted. It is false
// if [Limiter.Take] would return an error, as for a nil bucket, and for a limit of
// [AtOnce], whose places it could not free. With a shared store it may wait for as long as
// the store's timeout.
func (b *Bucket) Allow(key ...string) bool {
	if b == nil {
		return false
	}
	l := b.limiter
	allowed, err := l.decide(context.Background(), engine.Take, []Draw{b.For(key...)}, nil, 0)
	if err != nil && errors.Is(err, errNoRelease) && l.faultLog.due(l.engine.Clock.Now()) {
		l.Logger().Error("ratelimit: Allow refuses every call", "error", err)
	}
	return allowed
}

// Limit returns the limit in force for a key: its stored override as this server last read it, or else
// its override from [Bucket.SetOverrides], or else [Bucket.BaseLimit].
// With no parts that is the empty key, as in [Bucket.For]. For a nil bucket it returns
// the zero Limit.
func (b *Bucket) Limit(key ...string) Limit {
	if b == nil {
		return Limit{}
	}
	d := b.For(key...)
	all := b.limits.Load()
	return all.inForce(d.key, d.opts.joined, all.base).spec
}

// BaseLimit returns the bucket's own limit, which applies to every key that has no override.
func (b *Bucket) BaseLimit() Limit { return b.limits.Load().base.spec }

// DeclaredLimit returns the limit that b was declared with, whatever has been set since.
func (b *Bucket) DeclaredLimit() Limit { return b.declared }

// Check returns nil if b could have all of limits, as its own or as overrides, and changes nothing.
// They must be valid, be of one family with its limits so far, and go with its options and its store.
func (b *Bucket) Check(limits ...Limit) error {
	var family oneFamily
	for _, spec := range limits {
		err := cmp.Or(spec.validate(), b.accepts(spec))
		if err == nil && !family.takes(spec) {
			err = fmt.Errorf("limit %q: %w", spec, errMixedFamilies)
		}
		if err != nil {
			return b.fault(err)
		}
	}
	return nil
}

// setLimits puts next in force. The caller holds b.changing.
func (b *Bucket) setLimits(next *limits) {
	next.overridden = next.overrides != nil || next.stored != nil
	b.limits.Store(next)
	b.limiter.engine.LimitsChanged(&b.engine)
}

// SetLimit changes the limit of every key that has no override, from its next
// call on. What a key has used stays used. If the limit is not valid, or is of another
// family than the bucket's limits so far, SetLimit returns an error and changes nothing.
func (b *Bucket) SetLimit(limit Limit) error {
	b.changing.Lock()
	defer b.changing.Unlock()
	next := *b.limits.Load()
	if next.base != nil && next.base.spec == limit {
		return nil
	}
	var err error
	if next.base, err = b.prepareLimit(limit); err == nil {
		err = b.adopt(limit)
	}
	if err != nil {
		return b.fault(err)
	}
	b.setLimits(&next)
	return nil
}

// fault returns err with the name of b, or nil for nil.
func (b *Bucket) fault(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("ratelimit: bucket %q: %w", b.Name(), err)
}

// upkeep hears from the tables of a bucket.
type upkeep struct{ *Bucket }

// Forgot tells the operator that the bucket has forgotten keys to stay within its bound.
func (b upkeep) Forgot(keys int, now rule.Time) {
	b.limiter.notify(Event{Kind: EventForgotten, Bucket: b.Bucket, Keys: keys})
	if b.forgottenLog.due(now) {
		b.limiter.Logger().Warn("ratelimit: a bucket is at its bound and forgets the keys nearest to full; WithMaxKeys raises it",
			"bucket", b.Name(), "max_keys", b.limiter.maxKeys)
	}
}

// Tidied drops some of the plans that draws no longer bring.
func (b upkeep) Tidied(shard int, now rule.Time) {
	if all := b.plans.Load(); all != nil {
		all.Tidy(shard, time.Duration(now.Mono))
	}
}
