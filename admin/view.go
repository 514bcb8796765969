package admin

import (
	"time"

	"github.com/ratelimit/ratelimit"
)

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

	// ProcessOverrides is the number of local overrides. Their keys may be secrets, so they are not shown.
	ProcessOverrides int `json:"process_overrides"`

	seenLimits map[string]seenLimit // by the result of keyQuery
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

// A keyView is the usage of the key that was looked up.
type keyView struct {
	Bucket    string          `json:"bucket"`
	Key       []string        `json:"key"`
	Link      string          `json:"link"`
	Limit     ratelimit.Limit `json:"limit"`
	LimitFrom string          `json:"limit_from"` // "stored", "process", "draw" or "bucket"

	// LimitAssumed is true if Limit is only a guess: it is the bucket's, but the key's draws may have their own.
	LimitAssumed bool `json:"limit_assumed"`

	Quota     *ratelimit.Quota          `json:"quota,omitempty"` // nil if nothing limits the key
	LockedOut bool                      `json:"locked_out"`
	Override  *ratelimit.StoredOverride `json:"override,omitempty"`
	Error     string                    `json:"error,omitempty"`
}
