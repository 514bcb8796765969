package client

import (
	"cmp"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/field"
)

const (
	// A policy with more buckets is ignored as malformed.
	maxBuckets = 16

	// absent stands for a number that was not sent.
	absent = field.Absent
)

// A bucket is one of the server's limits, as a response describes it. Each number may be absent.
type bucket struct {
	name, partition string  // "" if it has none
	perSecond       float64 // 0 if no policy gives a rate
	limit           int64   // the burst, or the quota of a policy in the named style
	remaining       int64
	reset           time.Duration // from now; its meaning depends on the style
	margin          time.Duration // to add to a wait for the reset, in case the server rounded that down
	style           style
	otherUnit       bool // the limit counts something other than requests, such as bytes
}

// A style is a family of headers that agree on what the reset means.
type style uint8

const (
	// styleOurs is this library's default. The policy gives a rate and a burst, and the reset is not needed.
	styleOurs style = iota

	// styleNamed is the IETF's from draft 08 on. There are more tokens at the reset.
	styleNamed

	// styleUnnamed is the IETF's up to draft 07. The reset is either the end of a window or the time until the
	// bucket is full. The drafts ask clients to wait for it in both cases.
	styleUnnamed

	// styleInformal is X-RateLimit-*. The reset has one of the same two meanings, but no standard asks clients to wait.
	styleInformal
)

// empty reports whether the bucket has no tokens, and its reset tells when it will have some.
func (b *bucket) empty() bool {
	return b.style != styleOurs && b.limit != 0 && b.remaining <= 0 && b.reset != absent
}

// readPolicy returns the buckets in RateLimit-Policy, or nil if any of it is malformed.
func readPolicy(lines []string) []bucket {
	var buckets []bucket
	for it, ok := range field.Items(lines) {
		if !ok || len(buckets) == maxBuckets {
			return nil
		}
		b := newBucket(&it)
		if it.Quota > 0 && it.Window > 0 {
			b.perSecond = float64(it.Quota) / float64(it.Window)
		}
		if buckets == nil {
			buckets = make([]bucket, 0, 2)
		}
		buckets = append(buckets, b)
	}
	return buckets
}

// newBucket returns the bucket that an item stands for, with neither a rate nor a state.
func newBucket(it *field.Item) bucket {
	b := bucket{name: it.Name, partition: it.Partition, limit: it.Burst, remaining: absent, reset: absent, otherUnit: it.OtherUnit}
	switch {
	case !it.Counted:
		b.style, b.limit = styleNamed, it.Quota
	case it.Name == "":
		b.style = styleUnnamed
	}
	return b
}

// withNamedState copies the remaining tokens and the reset from each item of the RateLimit header to the bucket
// of that name. It adds a bucket for an item that the policy does not list. If any item is malformed, it changes nothing.
func withNamedState(buckets []bucket, lines []string) []bucket {
	for it, ok := range field.Items(lines) {
		if !ok || it.Counted {
			return buckets
		}
	}
	for it := range field.Items(lines) {
		i := slices.IndexFunc(buckets, func(b bucket) bool {
			return b.name == it.Name && (b.partition == it.Partition || b.partition == "" || it.Partition == "")
		})
		if i < 0 {
			if i = len(buckets); i == maxBuckets {
				continue
			}
			buckets = append(buckets, newBucket(&it))
		}
		b := &buckets[i]
		b.partition, b.remaining, b.reset = cmp.Or(it.Partition, b.partition), it.Remaining, field.Duration(it.Reset)
	}
	return buckets
}

// withUnnamedState reads the headers that give a limit, remaining tokens and a reset without a bucket's name. It
// copies that state to the bucket that it describes, or adds a bucket if the policy lists none that matches.
func withUnnamedState(buckets []bucket, h http.Header, now time.Time, maxWait time.Duration) []bucket {
	q, ok := field.ReadQuota(h, now)
	if !ok {
		return buckets
	}
	b := describedBy(q, buckets)
	if b == nil {
		if len(buckets) == maxBuckets {
			return buckets
		}
		buckets = append(buckets, bucket{limit: q.Limit, style: styleUnnamed})
		b = &buckets[len(buckets)-1]
	}
	b.remaining, b.reset = q.Remaining, q.Reset
	if q.Informal && b.style == styleUnnamed {
		b.style = styleInformal
	}
	if q.Truncated {
		// The margin is our own caution, so it must not be what makes a wait too long to accept.
		b.margin = min(time.Second, (maxWait - q.Reset).Abs())
	}
	return buckets
}

// describedBy returns the bucket whose burst equals the limit of q, or nil. If there are several, it picks the
// one whose time to fill is closest to the reset of q.
func describedBy(q field.Quota, buckets []bucket) (closest *bucket) {
	gap := math.Inf(1)
	for i := range buckets {
		b := &buckets[i]
		if b.style == styleNamed || b.limit != q.Limit {
			continue
		}
		// Remaining is rounded down and Reset up, so each is taken at the middle of its range.
		toFill := (float64(q.Limit-q.Remaining) - 0.5) / b.perSecond
		if g := math.Abs(toFill - (q.Reset.Seconds() - 0.5)); g <= gap {
			closest, gap = b, g
		}
	}
	return closest
}
