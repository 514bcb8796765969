package otellimit_test

import (
	"context"
	"fmt"
	"log"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/otellimit"
)

// An attribute tells apart two limiters that share a meter provider.
func ExampleWithAttributes() {
	reader := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))

	for _, name := range []string{"api", "login"} {
		l := ratelimit.New(otellimit.Register(
			otellimit.WithMeterProvider(provider),
			otellimit.WithAttributes(attribute.String("limiter", name)),
		))
		l.Bucket("ip", ratelimit.PerHour(100)).Allow("192.0.2.1")
	}

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &collected); err != nil {
		log.Fatal(err)
	}
	metrics := collected.ScopeMetrics[0].Metrics
	decisions := metrics[slices.IndexFunc(metrics, func(m metricdata.Metrics) bool { return m.Name == "ratelimit.decisions" })]
	for _, point := range decisions.Data.(metricdata.Sum[int64]).DataPoints {
		if point.Value > 0 {
			fmt.Println(point.Attributes.Encoded(attribute.DefaultEncoder()), point.Value)
		}
	}
	// Unordered output:
	// bucket=ip,limiter=api,outcome=admitted,reason=none 1
	// bucket=ip,limiter=login,outcome=admitted,reason=none 1
}
