package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/ratelimit/ratelimit/examples/internal/demo"
)

const (
	maxBodyBytes = 64 << 10
	maxBatch     = 100
)

// The intents.
const (
	play     = "play"     // a viewer is waiting
	prefetch = "prefetch" // a viewer may want it next
)

// An item asks for one ticket.
type item struct {
	ViewerRef string `json:"viewer_ref"`
	Episode   string `json:"episode"`
	Intent    string `json:"intent"`
	Device    string `json:"device"`
}

// readItems returns what r asks for: one item, or a batch of them under "items".
func readItems(w http.ResponseWriter, r *http.Request) (items []item, batch bool, err error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, false, demo.Fault(http.StatusRequestEntityTooLarge, "The body is larger than %d bytes.", maxBodyBytes)
	} else if err != nil {
		return nil, false, demo.Fault(http.StatusBadRequest, "The body was broken off before its end.")
	}

	var one item
	var many struct {
		Items []item `json:"items"`
	}
	if err := cmp.Or(demo.DecodeJSON(body, &one), demo.DecodeJSON(body, &many)); err != nil {
		return nil, false, err
	}
	switch n := len(many.Items); {
	case many.Items == nil:
		err := one.normalize("")
		return []item{one}, false, err
	case one != item{}:
		return nil, true, demo.Fault(http.StatusBadRequest, "In a batch, viewer_ref, episode, intent and device go inside each of the items.")
	case n == 0 || n > maxBatch:
		return nil, true, demo.Fault(http.StatusBadRequest, "A batch holds 1 to %d items. This one has %d.", maxBatch, n)
	}
	for i := range many.Items {
		if err := many.Items[i].normalize(fmt.Sprintf("items[%d].", i)); err != nil {
			return nil, true, err
		}
	}
	return many.Items, true, nil
}

// normalize checks the item and gives its intent one spelling. Errors name a field after prefix.
func (it *item) normalize(prefix string) error {
	intent := cmp.Or(strings.ToLower(strings.TrimSpace(it.Intent)), play)
	if intent != play && intent != prefetch {
		return demo.Fault(http.StatusBadRequest, "%sintent is %.100q. Write play or prefetch.", prefix, it.Intent)
	}
	if strings.TrimSpace(it.Episode) == "" {
		return demo.Fault(http.StatusBadRequest, "%sepisode is missing.", prefix)
	}
	it.Intent = intent
	return nil
}
