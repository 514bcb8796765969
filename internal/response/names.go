package response

import (
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/internal/field"
)

// withDraftItem returns policy with an item of the IETF grammar in it, and the quoted
// name that the item has there. RateLimit refers to an item by its name alone, so one
// whose name is taken by another gets a number: "ip", "ip-2".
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
