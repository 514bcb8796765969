package ratelimit

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/response"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// A bucketLimit is a [Limit] prepared for use in one bucket. It does not change once made.
type bucketLimit struct {
	engine.Limit
	maxHold time.Duration
	headers *limitHeaders
	bucket  *Bucket
	spec    Limit

	// beneath is set only in the copy of an override that a held draw waits under. It is the draw's
	// own limit, which applies again if the override is removed during the wait.
	beneath *bucketLimit
}

// bucketLimitOf returns the bucketLimit that embeds limit.
func bucketLimitOf(limit *engine.Limit) *bucketLimit { return limit.Owner.(*bucketLimit) }

// InForce implements [engine.Owner].
func (l *bucketLimit) InForce(key string, joined bool) *engine.Limit {
	all := l.bucket.limits.Load()
	otherwise := cmp.Or(l.beneath, all.base)
	if l.Drawn {
		otherwise = l
	}
	switch now := all.inForce(key, joined, otherwise); {
	case now.spec.is(unlimited):
		return nil
	case l.beneath != nil && now.spec == l.spec:
		return &l.Limit
	default:
		return &now.Limit
	}
}

// Equal implements [engine.Owner].
func (l *bucketLimit) Equal(other engine.Owner) bool { return l.spec == other.(*bucketLimit).spec }

// over returns a copy of the override l that has drawn beneath it.
func (l *bucketLimit) over(drawn *bucketLimit) *bucketLimit {
	over := new(*l)
	over.Owner, over.beneath = over, drawn
	return over
}

func (b *Bucket) prepareLimit(spec Limit) (*bucketLimit, error) {
	var c *rule.Calendar
	if spec.is(calendar) {
		c = new(rule.Calendar)
	}
	limit := new(bucketLimit)
	return limit, b.prepareIn(limit, c, spec)
}

// prepareIn makes limit the bucketLimit of spec. If that has a calendar, it is kept in c.
func (b *Bucket) prepareIn(limit *bucketLimit, c *rule.Calendar, spec Limit) error {
	if err := cmp.Or(spec.validate(), b.accepts(spec)); err != nil {
		return err
	}
	limit.spec, limit.bucket = spec, b
	if spec.is(unlimited) {
		return nil
	}
	l := b.limiter
	limit.Bucket, limit.Owner = &b.engine, limit

	// Limits that differ only in their zone and anchor share the rest, so that a key need keep neither.
	inUTC := spec
	inUTC.traits &^= zoneBits | anchored | anchorBits
	if inUTC != spec && b.family.Load() != 0 {
		p, err := b.planOf(inUTC)
		if err != nil {
			return err
		}
		limit.Rate, limit.headers = p.limit.WithoutCalendar().On(c), p.limit.headers
	} else {
		limit.Rate, limit.headers = spec.rate(l.resolution()), newHeaders(l.style, b.Name(), spec)
		if spec.is(calendar) {
			limit.Rate = new(limit.Rate).On(c)
		}
	}
	if spec.is(calendar) {
		c.Init(int64(spec.period), spec.zone().Location(), spec.anchorTime())
	}
	if l.server != nil {
		l.server.Expect(b.inOutage, &limit.Rate)
	}
	limit.maxHold = time.Duration(limit.MaxHold())
	return nil
}

const familyAdvice = "a bucket's limits all refill, or are all sliding windows, or are all for calls in flight"

var errMixedFamilies = errors.New("the limits are not all of one family: " + familyAdvice)

// oneFamily checks that some valid limits are all of one family.
type oneFamily struct {
	sample Limit // the first that is not Unlimited
}

// takes reports whether spec is of the same family as the limits before it.
func (f *oneFamily) takes(spec Limit) bool {
	if spec.is(unlimited) {
		return true
	}
	f.sample = cmp.Or(f.sample, spec)
	return spec.family() == f.sample.family()
}

// accepts returns nil if a valid limit goes with the store, the options and the family of b.
func (b *Bucket) accepts(spec Limit) error {
	var fault string
	switch family, step := traits(b.family.Load()), b.limiter.resolution(); {
	case spec.is(unlimited):
	case spec.period%step != 0:
		fault = fmt.Sprintf("the store counts time in steps of %v: round the period to that", step)
	case family != 0 && family != spec.family():
		fault = "it is of another family than the bucket's other limits: " + familyAdvice
	case b.engine.Batched && spec.is(sliding|inFlight):
		fault = "only a limit that refills can be counted in batches: leave out Batched"
	case spec.is(inFlight) && (b.engine.CountRefused || b.clearOnSuccess):
		fault = "a place belongs to a call for just as long as that runs: leave out CountRefused and ClearOnSuccess"
	case !spec.is(inFlight) && b.lapse != 0:
		fault = "only the places of AtOnce lapse: leave out LapseAfter"
	}
	if fault != "" {
		return fmt.Errorf("limit %q: %s", spec, fault)
	}
	return nil
}

// adoptFamily gives b the family of spec, if it has none yet. spec has been accepted already, so
// adoptFamily fails only if a concurrent call has given b another family.
func (b *Bucket) adoptFamily(spec Limit) error {
	if spec.is(inFlight) {
		b.limiter.engine.CountPlaces(&b.engine, int64(cmp.Or(b.lapse, defaultLapse)))
		b.limiter.countsPlaces.Store(true)
	}
	b.family.CompareAndSwap(0, uint32(spec.family()))
	return b.accepts(spec)
}

// sampleLimit returns an arbitrary limit of the bucket's family. Reset and Refund need one to find
// a key whose limit is now Unlimited or 0.
func (b *Bucket) sampleLimit() *bucketLimit {
	spec := PerSecond(1)
	switch traits(b.family.Load()) {
	case sliding:
		spec = spec.SlidingWindow()
	case inFlight:
		spec = AtOnce(1)
	default:
	}
	limit, err := b.prepareLimit(spec)
	if err != nil { // the bucket is for calls in flight, and has had no limit yet
		limit.spec = Unlimited
	}
	return limit
}

// limitHeaders are a limit as the headers give it. A calendar has a list of them, one for
// each length that its windows have had.
type limitHeaders struct {
	response.Limit
	window time.Duration
	next   atomic.Pointer[limitHeaders]
}

func newHeaders(style *response.Style, bucket string, spec Limit) *limitHeaders {
	h := &limitHeaders{window: spec.period}
	if spec.is(inFlight) {
		h.InitPlaces(style, bucket, int64(spec.count))
	} else {
		count, window := spec.advertised()
		h.Init(style, bucket, count, window, int64(spec.burst))
	}
	return h
}

// headers returns the limit of e as the headers give it.
func (e *entry) headers() *response.Limit {
	limit := bucketLimitOf(e.limit)
	h := limit.headers
	if limit.Calendar == nil {
		return &h.Limit
	}
	spec := limit.spec
	for spec.period = time.Duration(e.WindowLength(&limit.Rate)); h.window != spec.period; h = h.next.Load() {
		if h.next.Load() == nil {
			h.next.CompareAndSwap(nil, newHeaders(limit.bucket.limiter.style, limit.Bucket.Name, spec))
		}
	}
	return &h.Limit
}
