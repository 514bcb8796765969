package admin

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
)

// keysShown is how many of a bucket's most refused keys are shown.
const keysShown = 10

// gather collects the counts of all servers and the stored overrides. If s names a key, it also reads that key's usage.
func (h *handler) gather(ctx context.Context, s subject) *view {
	buckets := h.limiter.Buckets()
	overrides, errs := make([][]ratelimit.StoredOverride, len(buckets)), make([]error, len(buckets)+1)
	var histories []history
	var reading sync.WaitGroup
	for i, b := range buckets {
		reading.Go(func() { overrides[i], errs[1+i] = b.StoredOverrides(ctx) })
	}
	v := &view{Store: storeView{State: "none"}, Buckets: []bucketView{}}
	if board := h.recorder.board; board != nil {
		v.Store.State = "up"
		histories, errs[0] = board.others(ctx)
	}
	reading.Wait()
	if outage := h.recorder.outage.Load(); outage != nil {
		errs = append(errs, *outage)
	}
	if err := cmp.Or(errs...); err != nil {
		v.Store = storeView{"down", err.Error()}
	}

	histories = append(histories, h.recorder.history())
	v.Time, v.Servers = h.limiter.Now().UTC().Truncate(time.Second), len(histories)
	for i, b := range buckets {
		bv := bucketView{
			Name: b.Name(), Limit: b.BaseLimit(), Listed: h.recorder.isListed(b),
			MostRefused: []refusedView{}, Overrides: []overrideView{}, ProcessOverrides: len(b.Overrides()),
		}
		bv.sum(b, histories, minuteOf(v.Time))
		for _, o := range overrides[i] {
			bv.Overrides = append(bv.Overrides, overrideView{o, subject{b, []string{o.Key}}.link()})
		}
		if v.Buckets = append(v.Buckets, bv); b == s.bucket {
			v.Key = h.lookUp(ctx, s, &bv)
		}
	}
	return v
}

// sum adds up what b has done on each server, in the minutes up to now.
func (v *bucketView) sum(b *ratelimit.Bucket, histories []history, now int64) {
	first := now - recentMinutes + 1
	v.Minutes, v.seenLimits = make([]minuteView, recentMinutes), map[string]seenLimit{}
	for i := range v.Minutes {
		v.Minutes[i].Start = time.Unix((first+int64(i))*60, 0).UTC()
	}
	var minutes []minute
	for _, h := range histories {
		minutes = append(minutes, h[b.Name()]...)
	}
	slices.SortStableFunc(minutes, func(a, b minute) int { return cmp.Compare(a.Unix, b.Unix) }) // oldest first, so that the latest seenLimit wins

	byKey := map[string]keyCount{}
	for _, m := range minutes {
		if m.Unix < first {
			continue
		}
		sum := &v.Minutes[min(m.Unix, now)-first]
		sum.Admitted, sum.Refused = sum.Admitted+m.Admitted, sum.Refused+m.Refused
		v.Admitted, v.Refused = v.Admitted+m.Admitted, v.Refused+m.Refused
		for _, r := range m.Keys {
			byKey[r.Key] = keyCount{Key: r.Key, Refused: byKey[r.Key].Refused + r.Refused}
			v.seenLimits[r.Key] = cmp.Or(r.seenLimit, v.seenLimits[r.Key])
		}
	}
	for _, r := range mostRefused(slices.Collect(maps.Values(byKey)), keysShown) {
		if fields, _ := url.ParseQuery(r.Key); v.Listed && fields.Has("key") {
			v.MostRefused = append(v.MostRefused, refusedView{fields["key"], r.Refused, subject{b, fields["key"]}.link()})
		}
	}
}

// lookUp returns the usage of the key s. It finds the key's limit with the help of bv, the view of the key's bucket.
func (h *handler) lookUp(ctx context.Context, s subject, bv *bucketView) *keyView {
	b, draw := s.bucket, s.bucket.For(s.key...)
	v := &keyView{Bucket: b.Name(), Key: s.key, Link: s.link(), Limit: b.Limit(s.key...), LimitFrom: "bucket"}
	_, inProcess := b.Overrides()[s.key[0]]
	last := bv.seenLimits[keyQuery(s.key)]
	switch at := slices.IndexFunc(bv.Overrides, func(o overrideView) bool { return o.Key == s.key[0] }); {
	case at >= 0:
		v.LimitFrom, v.Override = "stored", &bv.Overrides[at].StoredOverride
	case inProcess:
		v.LimitFrom = "process"
	case b.Check(last.Drawn) == nil:
		v.LimitFrom, v.Limit, draw = "draw", last.Drawn, draw.Under(last.Drawn)
	default:
		v.LimitAssumed = !last.Base
	}
	d, err := h.limiter.Peek(ctx, draw)
	if err != nil {
		v.Error = messageOf(err)
	} else if quotas := d.Quotas(); len(quotas) > 0 {
		v.Quota, v.LockedOut = &quotas[0], d.Reason == ratelimit.LockedOut
	}
	return v
}
