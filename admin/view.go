package admin

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
)

// keysShown is how many of a bucket's most refused keys are shown.
const keysShown = 10

// A view is all that the page shows. Its JSON is a part of the API, which docs/admin.md describes.
type view struct {
	Time    time.Time    `json:"time"`
	Store   storeView    `json:"store"`
	Servers int          `json:"servers"`
	Buckets []bucketView `json:"buckets"`
	Key     *keyView     `json:"key,omitempty"`
}

type storeView struct {
	State string `json:"state"` // "up", "down" or "none"
	Error string `json:"error,omitempty"`
}

type bucketView struct {
	Name        string          `json:"name"`
	Limit       ratelimit.Limit `json:"limit"`
	Admitted    int64           `json:"admitted"`
	Refused     int64           `json:"refused"`
	Minutes     []minuteView    `json:"minutes"`
	Listed      bool            `json:"listed"`
	MostRefused []refusedView   `json:"most_refused"`
	Overrides   []overrideView  `json:"overrides"`

	// ProcessOverrides counts those of SetOverrides, whose keys nobody has chosen to show.
	ProcessOverrides int `json:"process_overrides"`

	bases map[string]basis // by the query of a key
}

type minuteView struct {
	Start    time.Time `json:"start"`
	Admitted int64     `json:"admitted"`
	Refused  int64     `json:"refused"`
}

type refusedView struct {
	Key     []string `json:"key"`
	Refused int64    `json:"refused"`
	Link    string   `json:"link"`
}

type overrideView struct {
	ratelimit.StoredOverride
	Link string `json:"link"`
}

// A keyView is the figures of the key that was looked up.
type keyView struct {
	Bucket    string          `json:"bucket"`
	Key       []string        `json:"key"`
	Link      string          `json:"link"`
	Limit     ratelimit.Limit `json:"limit"`
	LimitFrom string          `json:"limit_from"` // "stored", "process", "draw" or "bucket"

	// LimitAssumed says that Limit is the bucket's, and that the key's draws may bring another.
	LimitAssumed bool `json:"limit_assumed"`

	Quota     *ratelimit.Quota          `json:"quota,omitempty"` // nil if nothing limits the key
	LockedOut bool                      `json:"locked_out"`
	Override  *ratelimit.StoredOverride `json:"override,omitempty"`
	Error     string                    `json:"error,omitempty"`
}

// view gathers the figures of all servers, and those of a key unless that is the zero subject.
func (h *handler) view(ctx context.Context, s subject) *view {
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
	v.Minutes, v.bases = make([]minuteView, recentMinutes), map[string]basis{}
	for i := range v.Minutes {
		v.Minutes[i].Start = time.Unix((first+int64(i))*60, 0).UTC()
	}
	var minutes []minute
	for _, h := range histories {
		minutes = append(minutes, h[b.Name()]...)
	}
	slices.SortStableFunc(minutes, func(a, b minute) int { return cmp.Compare(a.Unix, b.Unix) }) // the latest limit counts

	byKey := map[string]refusal{}
	for _, m := range minutes {
		if m.Unix < first {
			continue
		}
		sum := &v.Minutes[min(m.Unix, now)-first]
		sum.Admitted, sum.Refused = sum.Admitted+m.Admitted, sum.Refused+m.Refused
		v.Admitted, v.Refused = v.Admitted+m.Admitted, v.Refused+m.Refused
		for _, r := range m.Keys {
			byKey[r.Key] = refusal{Key: r.Key, Refused: byKey[r.Key].Refused + r.Refused}
			v.bases[r.Key] = cmp.Or(r.basis, v.bases[r.Key])
		}
	}
	for _, r := range mostRefused(slices.Collect(maps.Values(byKey)), keysShown) {
		if fields, _ := url.ParseQuery(r.Key); v.Listed && fields.Has("key") {
			v.MostRefused = append(v.MostRefused, refusedView{fields["key"], r.Refused, subject{b, fields["key"]}.link()})
		}
	}
}

// lookUp returns the figures of a key of the bucket that of shows.
func (h *handler) lookUp(ctx context.Context, s subject, of *bucketView) *keyView {
	b, draw := s.bucket, s.bucket.For(s.key...)
	v := &keyView{Bucket: b.Name(), Key: s.key, Link: s.link(), Limit: b.Limit(s.key...), LimitFrom: "bucket"}
	_, inProcess := b.Overrides()[s.key[0]]
	last := of.bases[keyQuery(s.key)]
	switch at := slices.IndexFunc(of.Overrides, func(o overrideView) bool { return o.Key == s.key[0] }); {
	case at >= 0:
		v.LimitFrom, v.Override = "stored", &of.Overrides[at].StoredOverride
	case inProcess:
		v.LimitFrom = "process"
	case b.Check(last.Drawn) == nil:
		v.LimitFrom, v.Limit, draw = "draw", last.Drawn, draw.Under(last.Drawn)
	default:
		v.LimitAssumed = !last.Base
	}
	d, err := h.limiter.Peek(ctx, draw)
	if err != nil {
		v.Error = strings.TrimPrefix(err.Error(), "ratelimit: ")
	} else if quotas := d.Quotas(); len(quotas) > 0 {
		v.Quota, v.LockedOut = &quotas[0], d.Reason == ratelimit.LockedOut
	}
	return v
}
