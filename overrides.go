package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/key"
	"github.com/ratelimit/ratelimit/internal/keymap"
	"github.com/ratelimit/ratelimit/internal/link"
	"github.com/ratelimit/ratelimit/internal/override"
)

// SetOverrides gives some keys a limit of their own, in this process. It replaces all the overrides
// of the last call in one step. An entry of the map applies to every key that has the entry's name
// as its first part, and [Unlimited] exempts those keys. What a key has used stays used.
//
// If a limit is not valid, or is of another family than the rest, SetOverrides returns an error
// and changes nothing. For an override that all servers apply, see [Bucket.Override].
func (b *Bucket) SetOverrides(overrides map[string]Limit) error {
	b.changing.Lock()
	defer b.changing.Unlock()
	old := b.limits.Load()
	next := limits{base: old.base, stored: old.stored}
	if len(overrides) > 0 {
		next.overrides = keymap.New[bucketLimit](len(overrides))
	}
	// A key that stays under the same *bucketLimit needs no conversion.
	prepared := map[Limit]*bucketLimit{old.base.spec: old.base}
	for _, limit := range old.overrides.All() {
		prepared[limit.spec] = limit
	}
	faults, family := map[string]bool{}, oneFamily{} // the faults leave out the keys, which may be secrets
	for first, spec := range overrides {
		limit := prepared[spec]
		if limit == nil {
			var err error
			if limit, err = b.prepareLimit(spec); err == nil && !family.takes(spec) {
				err = errMixedFamilies
			}
			prepared[spec] = limit
			if err != nil {
				faults[err.Error()] = true
			}
		}
		next.overrides.Add(first, limit)
	}
	if len(faults) == 0 && family.sample != (Limit{}) {
		if err := b.adoptFamily(family.sample); err != nil {
			faults[err.Error()] = true
		}
	}
	if len(faults) > 0 {
		return fmt.Errorf("ratelimit: bucket %q: an override: %s", b.Name(), slices.Min(slices.Collect(maps.Keys(faults))))
	}
	b.setLimits(&next)
	return nil
}

// Overrides returns a copy of the limits that [Bucket.SetOverrides] has set. The
// map's keys are raw, and may be secrets.
func (b *Bucket) Overrides() map[string]Limit {
	current := b.limits.Load().overrides
	overrides := make(map[string]Limit, current.Len())
	for first, limit := range current.All() {
		overrides[first] = limit.spec
	}
	return overrides
}

// A StoredOverride is a limit that [Bucket.Override] has given to a key.
type StoredOverride struct {
	Key   string    `json:"key"`
	Limit Limit     `json:"limit"`
	Until time.Time `json:"until,omitzero"` // zero if it holds for good
}

// maxOverrideKey is the most bytes in the key of a stored override.
const maxOverrideKey = 1000

// Override gives another limit to the keys whose first part is key, on every server that shares
// the limiter's store. It lasts until the given time, or for good if that is zero. It takes precedence
// over [Bucket.SetOverrides] and [Draw.Under]. What the keys have used stays used.
//
// It applies at once on this server, and within 5 s on the others. Without a store it applies in
// this process only. The store keeps key as it is, not hashed. A store holds up to 10,000 overrides
// for all buckets together, with keys of up to 1,000 bytes.
//
// If the error is [ErrUnavailable] or that of ctx, the override may have been stored all the same.
func (b *Bucket) Override(ctx context.Context, key string, limit Limit, until time.Time) error {
	if err := b.Check(limit); err != nil {
		return err
	}
	r := override.Record{Owner: b.storeName, Key: key, Limit: limit.String()}
	switch parsed, _ := parseLimit(r.Limit); {
	case parsed != limit:
		return b.wrap(errors.New("other servers could not load the limit's time zone: pass one from time.LoadLocation"))
	case len(key) > maxOverrideKey:
		return b.wrap(fmt.Errorf("the key of a stored override may have up to %d bytes", maxOverrideKey))
	case until.IsZero():
	case !until.After(b.limiter.Now()) || until.Year() > 9999:
		return b.wrap(errors.New("the override's end has passed, or is after the year 9999: for one that holds for good, pass the zero time"))
	default:
		r.Until = until.UnixMicro()
	}
	return b.wrap(b.limiter.overrideBook().Put(ctx, r))
}

// RemoveOverride ends the stored override of a key, if it has one; see [Bucket.Override].
func (b *Bucket) RemoveOverride(ctx context.Context, key string) error {
	return b.wrap(b.limiter.overrideBook().Put(ctx, override.Record{Owner: b.storeName, Key: key}))
}

// StoredOverrides returns the overrides that [Bucket.Override] has set on any server and that are
// still in force, sorted by key. If the store cannot be read, it returns the error together with the
// overrides that this server last saw. The keys are raw, and may be secrets.
func (b *Bucket) StoredOverrides(ctx context.Context) ([]StoredOverride, error) {
	book, now := b.limiter.overrideBook(), b.limiter.Now()
	err := b.wrap(book.Read(ctx))
	var all []StoredOverride
	if set := book.Of(b.storeName); set != nil {
		for e := range set.All {
			if limit := b.prepared(e); limit != unusable && e.Holds(now) {
				o := StoredOverride{Key: e.Key, Limit: limit.spec}
				if e.Until != 0 {
					o.Until = time.UnixMicro(e.Until).UTC()
				}
				all = append(all, o)
			}
		}
	}
	slices.SortFunc(all, func(a, b StoredOverride) int { return cmp.Compare(a.Key, b.Key) })
	return all, err
}

// inForce returns the override for the key of a draw, or else otherwise.
func (all *limits) inForce(text string, joined bool, otherwise *bucketLimit) *bucketLimit {
	first := key.Of(text, joined).First
	if all.stored != nil {
		if limit := all.base.bucket.storedLimit(all.stored, first); limit != nil {
			return limit
		}
	}
	return cmp.Or(all.overrides.Get(first), otherwise)
}

type (
	storedBook = override.Book[bucketLimit]
	storedSet  = override.Set[bucketLimit]
)

// overrideBook returns this server's copy of the stored overrides. A limiter with no store makes it at first use.
func (l *Limiter) overrideBook() *storedBook {
	if l.stored.Load() == nil {
		var to *link.Link
		if l.server != nil {
			to = l.server.Link()
		}
		l.stored.CompareAndSwap(nil, override.New(to, l.Now, func(owner string, set *storedSet) {
			l.mu.Lock()
			b := l.byStoreName[owner]
			l.mu.Unlock()
			if b != nil {
				b.useStored(set)
			}
		}))
	}
	return l.stored.Load()
}

// refreshOverrides reads the stored overrides again, when this server's copy is too old for a call
// to rely on. If the store fails, the call goes on with the old copy.
func (l *Limiter) refreshOverrides(ctx context.Context, draws []Draw) error {
	if !slices.ContainsFunc(draws, func(d Draw) bool { return d.opts != nil }) {
		return nil
	}
	began := time.Now()
	if err := l.overrideBook().Refresh(ctx); err != nil && ctx.Err() == nil {
		storeEvents{l}.Called(ctx, max(time.Since(began), 1), err)
	}
	return ctx.Err()
}

// useStored puts a new or changed set of stored overrides in force.
func (b *Bucket) useStored(set *storedSet) {
	b.changing.Lock()
	defer b.changing.Unlock()
	next := *b.limits.Load()
	next.stored = set
	b.setLimits(&next)
}

// storedLimit returns the override that set has for a key's first part, or nil.
func (b *Bucket) storedLimit(set *storedSet, first string) *bucketLimit {
	e := set.Find(first)
	if e == nil || e.Until != 0 && !e.Holds(b.limiter.Now()) {
		return nil
	}
	if limit := b.prepared(e); limit != unusable {
		return limit
	}
	return nil
}

// unusable stands for a stored limit that this server cannot apply.
var unusable = new(bucketLimit)

// prepared returns the limit of a stored override, or unusable. It parses and prepares each only once.
func (b *Bucket) prepared(e *override.Entry[bucketLimit]) *bucketLimit {
	if limit := e.Prepared.Load(); limit != nil {
		return limit
	}
	spec, err := parseLimit(e.Limit)
	limit := unusable
	if err == nil {
		if limit, err = b.prepareLimit(spec); err == nil {
			err = b.adoptFamily(spec)
		}
	}
	if l := b.limiter; err != nil {
		limit = unusable
		if l.faultLog.due(l.engine.Clock.Now()) {
			l.Logger().Error("ratelimit: this server cannot apply a stored override", "bucket", b.Name(), "error", err)
		}
	}
	e.Prepared.CompareAndSwap(nil, limit)
	return e.Prepared.Load()
}
