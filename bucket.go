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
	bit     uint64 // one of 64, so that a chain can tell quickly whether it may name a bucket twice

	onePart, manyParts drawOptions // for the draws that For returns, by how many parts the key has

	engine engine.Bucket

	// These are the settings that the engine does not have.
	declared       Limit
	storeName      string        // its name in a store
	lapse          time.Duration // 0 for the default
	inOutage       fleet.Mode
	clearOnSuccess bool

	family atomic.Uint32 // the result of Limit.family for its limits; 0 while all have been Unlimited

	recent atomic.Pointer[recentOptions] // of draws that hold or shed
	plans  atomic.Pointer[plans]         // nil until a draw brings a limit

	changing     sync.Mutex // held while limits is replaced
	forgottenLog throttle   // for the log line about forgotten keys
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
	inStore fleet.BucketSettings
}

// CountRefused makes a bucket count a call that a later bucket in the chain refuses, or that is
// cancelled while it is held for another bucket. By default such a call costs nothing. Use it on
// a limit by address, so that a client cannot send refused requests for free.
func CountRefused() BucketOption { return func(s *bucketSettings) { s.countRefused = true } }

// Shadow makes a bucket count as usual and tell the observer what it would refuse.
// It refuses and holds nothing, and is left out of headers and decisions. Use it to
// try out a limit.
func Shadow() BucketOption { return func(s *bucketSettings) { s.shadow = true } }

// Batched lets a server answer most calls on a busy key without a round trip to the shared store,
// from tokens that it borrows in advance. Up to 2.5 % of the burst may then get past the limit, and
// Remaining is approximate. By default counts are exact. It has no effect in memory. It is for limits
// that refill, and does not go with [Lockout] or [WarnAt], which need exact counts.
func Batched() BucketOption { return func(s *bucketSettings) { s.batched = true } }

// WarnAt makes a bucket raise [EventNearLimit] when a key has used the given share of its burst,
// rounded to the nearest token. Only the call that reaches the share raises the event, even if many
// servers share a store. If the key drops below the share, as in a new month, the call that reaches
// it again raises another. By default a bucket gives no warning.
func WarnAt(share float64) BucketOption {
	need(0 < share && share <= 1, "WarnAt(%v): write a share above 0 and up to 1, such as 0.8", share)
	return func(s *bucketSettings) { s.warnAt = share }
}

// Bucket declares a bucket. Call it once for each bucket, at start-up. The name appears in headers,
// in metrics and in a shared store. Bucket panics if the limit is not valid or does not go with the
// options, or if the name is taken or is not 1 to 64 printable ASCII characters.
func (l *Limiter) Bucket(name string, limit Limit, opts ...BucketOption) *Bucket {
	unprintable := func(r rune) bool { return r < ' ' || r > '~' }
	need(strings.TrimSpace(name) != "" && len(name) <= 64 && !strings.ContainsFunc(name, unprintable),
		`bucket name %q: write 1 to 64 printable ASCII characters, as in "send"`, name)
	s := bucketSettings{inStore: fleet.BucketSettings{Owner: ":" + name}}
	if l.failClosed {
		s.inStore.InOutage = fleet.Fail
	}
	for _, opt := range opts {
		need(opt != nil, "bucket %q: a BucketOption is nil: leave it out", name)
		opt(&s)
	}
	need(!s.batched || s.lockout == nil && s.warnAt == 0, "bucket %q: Lockout and WarnAt need exact counts: leave out Batched", name)
	b := &Bucket{
		limiter: l, declared: limit, storeName: s.inStore.Owner,
		lapse: s.lapse, inOutage: s.inStore.InOutage, clearOnSuccess: s.clearOnSuccess,
		engine: engine.Bucket{
			Name: name, CountRefused: s.countRefused, Shadow: s.shadow, Batched: s.batched, Lockout: s.lockout, WarnAt: s.warnAt,
		},
	}
	b.onePart, b.manyParts = drawOptions{bucket: b, limiter: l}, drawOptions{bucket: b, limiter: l, joined: true}
	l.engine.Declare(&b.engine, tableEvents{b})
	b.limits.Store(&limits{})
	if err := b.SetLimit(limit); err != nil {
		panic(err.Error())
	}

	l.mu.Lock()
	taken := l.byStoreName[b.storeName] != nil
	if !taken {
		b.engine.Index, b.bit = len(l.buckets), 1<<(len(l.buckets)%64)
		if l.server != nil {
			l.server.Declare(s.inStore)
		}
		l.byStoreName[b.storeName], l.buckets = b, append(l.buckets, b)
	}
	l.mu.Unlock()
	need(!taken, "bucket %q is declared twice: keep the first *Bucket, or choose another name", name)
	if book := l.stored.Load(); book != nil {
		if set := book.Of(b.storeName); set != nil {
			b.useStored(set)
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

// Allow takes one token for a key, and reports whether there was one. With a shared store it
// waits for the store's answer, or for its timeout.
//
// Allow is false wherever [Limiter.Take] would return an error, as for a nil bucket. It is also
// false under a limit of [AtOnce], because it gives no decision to release the place by.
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

// Limit returns the limit in force for a key. That is its override from [Bucket.Override], as this
// server last read it, or else its override from [Bucket.SetOverrides], or else [Bucket.BaseLimit].
// For a nil bucket it returns the zero Limit.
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

// Check returns nil if [Bucket.SetLimit] and [Bucket.SetOverrides] would accept all of limits.
// It changes nothing. The limits must be valid, be of the same family as the bucket's limits so
// far, and go with the bucket's options and store.
func (b *Bucket) Check(limits ...Limit) error {
	var family oneFamily
	for _, spec := range limits {
		err := cmp.Or(spec.validate(), b.accepts(spec))
		if err == nil && !family.takes(spec) {
			err = fmt.Errorf("limit %q: %w", spec, errMixedFamilies)
		}
		if err != nil {
			return b.wrap(err)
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

// SetLimit changes the bucket's own limit, from each key's next call on. Overrides and the limits
// of [Draw.Under] still take precedence. What a key has used stays used. If the limit is not valid, or is of another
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
		err = b.adoptFamily(limit)
	}
	if err != nil {
		return b.wrap(err)
	}
	b.setLimits(&next)
	return nil
}

// wrap adds the name of b to err. It returns nil for nil.
func (b *Bucket) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("ratelimit: bucket %q: %w", b.Name(), err)
}

// tableEvents is told of the housekeeping that the engine does on the keys of a bucket.
type tableEvents struct{ *Bucket }

// Forgot tells the operator that the bucket has forgotten keys to stay within its bound.
func (b tableEvents) Forgot(keys int, now rule.Time) {
	b.limiter.notify(Event{Kind: EventForgotten, Bucket: b.Bucket, Keys: keys})
	if b.forgottenLog.due(now) {
		b.limiter.Logger().Warn("ratelimit: a bucket is at its bound and forgets the keys that have used least; WithMaxKeys raises it",
			"bucket", b.Name(), "max_keys", b.limiter.maxKeys)
	}
}

// Tidied drops some of the plans that draws no longer bring.
func (b tableEvents) Tidied(shard int, now rule.Time) {
	if all := b.plans.Load(); all != nil {
		all.Tidy(shard, time.Duration(now.Mono))
	}
}
