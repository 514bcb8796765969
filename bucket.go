package ratelimit

import (
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/table"
	"github.com/ratelimit/ratelimit/internal/token"
)

// A Bucket applies a limit to each key on its own. A new key starts full.
// Declare one with [Limiter.Bucket]. It is safe for concurrent use.
type Bucket struct {
	limiter *Limiter
	name    string
	seed    maphash.Seed
	keys    table.Table
	mirror  *mirror // with a shared store, of which keys is then a copy

	countRefused, shadow, batched bool

	onePart, manyParts marks // of the draws that For returns
	recent             [8]atomic.Pointer[marks]
	marked             atomic.Uint32 // how many of those were made

	quotas     atomic.Pointer[quotas]
	changing   sync.Mutex // held while quotas is replaced
	forgetting throttle   // of the log line about forgotten keys
}

// quotas are a bucket's limits at one moment. They are replaced, never changed.
type quotas struct {
	base      *quota
	overrides map[string]*quota
}

// A quota is a limit, prepared for use in one bucket.
type quota struct {
	Limit
	bucket *Bucket
	rate   token.Rate

	burstText string
	policy    string // its item in RateLimit-Policy
	listed    atomic.Pointer[listing]
}

// A BucketOption configures a [Bucket].
type BucketOption func(*Bucket)

// CountRefused makes a bucket keep its charge when a later bucket in the same
// call refuses, or the call is cancelled while held. By default such a call costs nothing.
func CountRefused() BucketOption { return func(b *Bucket) { b.countRefused = true } }

// Shadow makes a bucket count as usual and tell the observer what it would
// refuse, but refuse, hold and advertise nothing. Use it to try out a limit.
func Shadow() BucketOption { return func(b *Bucket) { b.shadow = true } }

// Batched lets a bucket in a shared store answer most calls without a round trip,
// from tokens that it draws ahead. Up to 2.5 % of the burst may then get past the
// limit, and Remaining is approximate. It has no effect in memory.
func Batched() BucketOption { return func(b *Bucket) { b.batched = true } }

// Bucket declares a bucket. Its name appears in headers, metrics and a shared
// store's keys. It panics if the limit is not valid, or if the name is taken or
// is not 1 to 64 printable ASCII characters.
func (l *Limiter) Bucket(name string, limit Limit, opts ...BucketOption) *Bucket {
	unprintable := func(r rune) bool { return r < ' ' || r > '~' }
	need(strings.TrimSpace(name) != "" && len(name) <= 64 && !strings.ContainsFunc(name, unprintable),
		`bucket name %q: write 1 to 64 printable ASCII characters, as in "send"`, name)
	b := &Bucket{limiter: l, name: name, seed: maphash.MakeSeed()}
	for _, opt := range opts {
		opt(b)
	}
	b.keys.MaxKeys, b.keys.Forgot = l.maxKeys, b.forgot
	if l.store != nil {
		b.mirror = new(mirror)
	}
	quick := l.store == nil && !b.shadow
	b.onePart, b.manyParts = marks{bucket: b, quick: quick}, marks{bucket: b, quick: quick, joined: true}
	b.quotas.Store(&quotas{})
	if err := b.SetLimit(limit); err != nil {
		panic(err.Error())
	}
	_, taken := l.names.LoadOrStore(name, struct{}{})
	need(!taken, "bucket %q is declared twice: keep the first *Bucket, or choose another name", name)
	l.notify(Event{Kind: EventDeclared, Bucket: b})
	return b
}

// Name returns the name that b was declared with.
func (b *Bucket) Name() string { return b.name }

// Len returns how many keys b holds in this process's memory. That includes
// keys that are full again and have not been cleared away yet.
func (b *Bucket) Len() int { return b.keys.Len() }

// Limit returns the limit in force for a key: its override, or else the bucket's own.
func (b *Bucket) Limit(key ...string) Limit {
	q, _ := b.For(key...).locate()
	return q.Limit
}

// SetLimit changes the limit of every key that has no override, from its next
// call on. What a key has used stays used. If the limit is not valid, SetLimit
// returns an error and changes nothing.
func (b *Bucket) SetLimit(limit Limit) error {
	b.changing.Lock()
	defer b.changing.Unlock()
	next := *b.quotas.Load()
	if next.base != nil && next.base.Limit == limit {
		return nil
	}
	var err error
	if next.base, err = b.newQuota(limit); err != nil {
		return fmt.Errorf("ratelimit: bucket %q: %w", b.name, err)
	}
	b.quotas.Store(&next)
	return nil
}

// SetOverrides replaces all of b's per-key limits in one step. An override
// applies to the keys whose first part it names; [Unlimited] exempts them. What a
// key has used stays used. If a limit is not valid, SetOverrides returns an error
// and changes nothing.
func (b *Bucket) SetOverrides(overrides map[string]Limit) error {
	b.changing.Lock()
	defer b.changing.Unlock()
	old := b.quotas.Load()
	known := map[Limit]*quota{old.base.Limit: old.base} // keys under the same quota need no conversion
	for _, q := range old.overrides {
		known[q.Limit] = q
	}
	next := &quotas{old.base, make(map[string]*quota, len(overrides))}
	faults := map[string]bool{}
	for key, limit := range overrides {
		q := known[limit]
		if q == nil {
			var err error
			if q, err = b.newQuota(limit); err != nil {
				faults[err.Error()] = true // without the key, which may be a secret
			}
			known[limit] = q
		}
		next.overrides[key] = q
	}
	if len(faults) > 0 {
		return fmt.Errorf("ratelimit: bucket %q: an override: %s", b.name, slices.Min(slices.Collect(maps.Keys(faults))))
	}
	b.quotas.Store(next)
	return nil
}

func (b *Bucket) newQuota(limit Limit) (*quota, error) {
	if err := limit.validate(); err != nil {
		return nil, err
	}
	q := &quota{Limit: limit, bucket: b}
	if limit.unlimited {
		return q, nil
	}
	resolution := time.Nanosecond
	if s := b.limiter.store; s != nil {
		resolution = s.Resolution()
	}
	if limit.period%resolution != 0 {
		return nil, fmt.Errorf("limit %q: the store counts time in steps of %v: round the period to that", limit, resolution)
	}
	q.rate = token.NewRate(int64(limit.count), int64(limit.period), int64(limit.burst), limit.window, int64(resolution))
	q.burstText, q.policy = strconv.Itoa(limit.burst), b.limiter.style.policyItem(b.name, limit)
	return q, nil
}
