package response

import (
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/internal/field"
)

// withDraftItem adds an item in the IETF grammar to policy, and also returns the quoted name under
// which it is listed. The RateLimit header refers to an item by name alone. So if a different item
// already has the name, the new one gets a number: "ip", "ip-2".
func withDraftItem(policy, name, params string) (after, listedAs string) {
	taken := func(name string) bool {
		for it, ok := range field.Items([]string{policy}) {
			if other, otherParams := splitName(it); ok && other == name {
				return otherParams != params
			}
		}
		return false
	}
	listedAs = name
	for n := 2; taken(listedAs); n++ {
		listedAs = strings.TrimSuffix(name, `"`) + "-" + strconv.Itoa(n) + `"`
	}
	return field.With(policy, listedAs+params), listedAs
}

// splitName returns the name of an item of the IETF grammar, in quotes, and the text after it.
func splitName(it field.Item) (name, params string) {
	name = `"` + it.Name + `"`
	if params, ok := strings.CutPrefix(it.Text, name); ok {
		return name, params
	}
	return name, strings.TrimPrefix(it.Text, it.Name) // the name was sent as a token
}
