package grpclimit

import (
	"net/http"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc/metadata"

	"github.com/ratelimit/ratelimit"
)

// addHeaders copies h into md. A custom header style may set names or values that gRPC does not allow
// in metadata. Those are left out, because they would make the client fail the call.
func addHeaders(md metadata.MD, h http.Header) {
	copies := make([]string, 0, len(h)) // the limiter may later change the values in h
	for name, values := range h {
		if name = metadataName(name); name != "" && len(values) > 0 && !slices.ContainsFunc(values, isUnprintable) {
			copies = append(copies, values...)
			md[name] = slices.Clip(copies[len(copies)-len(values):])
		}
	}
}

// defaultNames maps each header of the default style to its lower-case name, which saves an allocation for each.
var defaultNames = sync.OnceValue(func() map[string]string {
	names := map[string]string{}
	for _, name := range ratelimit.New().HeaderNames() {
		names[name] = strings.ToLower(name)
	}
	return names
})

// metadataName returns the name of a header in metadata, or "" if gRPC does not allow it.
func metadataName(header string) string {
	if name, known := defaultNames()[header]; known {
		return name
	}
	if name := strings.ToLower(header); !strings.ContainsFunc(name, isIllegalInName) {
		return name
	}
	return ""
}

func isIllegalInName(c rune) bool {
	return (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' && c != '.'
}

func isUnprintable(value string) bool {
	return strings.ContainsFunc(value, func(c rune) bool { return c < ' ' || c > '~' })
}
