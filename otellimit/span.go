package otellimit

import (
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/ratelimit/ratelimit"
)

// addToSpan puts a refusal or a hold on the span of the call. It leaves the span's
// status alone, because a refusal is a decision and not an error.
func addToSpan(e *ratelimit.Event, extra *attribute.Set) {
	held := e.Kind == ratelimit.EventAdmitted && e.Duration > 0
	if !held && e.Kind != ratelimit.EventRefused && e.Kind != ratelimit.EventWouldRefuse {
		return
	}
	span := trace.SpanFromContext(e.Context())
	if !span.IsRecording() {
		return
	}
	name, detail := "ratelimit.held", attribute.Float64("ratelimit.held_seconds", e.Duration.Seconds())
	if !held {
		name, detail = "ratelimit."+e.Kind.String(), attribute.String("ratelimit.reason", e.Reason.String())
	}
	attrs := append(extra.ToSlice(), attribute.String("ratelimit.bucket", e.Bucket.Name()), attribute.Int("ratelimit.cost", e.Cost), detail)
	span.AddEvent(name, trace.WithAttributes(attrs...))
}
