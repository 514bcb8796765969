package main

import (
	"net/http"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
)

// segmentSizes stands in for a database of devices. None of them has a tag.
var segmentSizes = map[string]int{"all": 5_000, "worldwide": 1_200_000}

// countDevices returns how many devices n reaches. As in the policy, letter case
// and outer spaces make no difference to a segment, and a blank name is none.
func countDevices(_ *http.Request, n ratelimit.Notification) (int, error) {
	devices := len(n.IncludeSubscriptionIDs) + len(n.IncludeExternalIDs)
	counted := map[string]bool{"": true}
	for _, given := range n.IncludedSegments {
		name := strings.ToLower(strings.TrimSpace(given))
		if counted[name] {
			continue
		}
		size, ok := segmentSizes[name]
		if !ok {
			return 0, demo.Fault(http.StatusUnprocessableEntity, "There is no segment %.100q. The segments are All and Worldwide.", given)
		}
		devices, counted[name] = devices+size, true
	}
	return devices, nil
}
