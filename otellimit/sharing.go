package otellimit

import (
	"reflect"
	"slices"
	"sync"
	"weak"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// reporters lists the reporters in use, because a provider cannot be asked for its callbacks.
// The pointers are weak, so that the list keeps no provider alive. A provider keeps its own reporters alive.
var reporters struct {
	mu   sync.Mutex
	list []weak.Pointer[reporter]
}

// reporterFor returns the reporter that provider has for attrs, or else makes one. If each
// limiter had its own, the provider would keep a callback for every limiter there ever was.
func reporterFor(provider metric.MeterProvider, attrs attribute.Set) *reporter {
	reporters.mu.Lock()
	defer reporters.mu.Unlock()
	reporters.list = slices.DeleteFunc(reporters.list, func(ref weak.Pointer[reporter]) bool { return ref.Value() == nil })
	for _, ref := range reporters.list {
		if r := ref.Value(); r != nil && r.attrs.Equals(&attrs) && sameProvider(r.provider, provider) {
			return r
		}
	}
	r := newReporter(provider, attrs)
	reporters.list = append(reporters.list, weak.Make(r))
	return r
}

// sameProvider reports whether a and b lead to the same provider. It compares their meters, because the
// global provider starts as a placeholder, which forwards to the real provider once that is set.
func sameProvider(a, b metric.MeterProvider) bool {
	meter := a.Meter(scope)
	return reflect.ValueOf(meter).Comparable() && meter == b.Meter(scope)
}
