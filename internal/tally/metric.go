package tally

// A Kind says how a metric's values behave.
type Kind uint8

// The kinds of metric. A module leaves out a metric of a kind that it does not know.
const (
	Counter   Kind = iota + 1 // a count that only rises; see [Tally.Samples]
	Gauge                     // a count that rises and falls; see [Tally.Samples]
	Histogram                 // durations in seconds; see [Recorder]
)

// A Metric describes one metric. There is one *Metric for each, so it can be the
// key of a map. It must not be changed.
type Metric struct {
	Kind Kind

	// OpenTelemetry's Prometheus exporter turns OTelName and OTelUnit into PrometheusName.
	PrometheusName, OTelName, OTelUnit string

	Help   string
	Labels []string  // their names
	Bounds []float64 // a histogram's upper bounds
}

// Metrics returns every metric. A later version may return more.
func Metrics() []*Metric {
	return []*Metric{
		decisions, held, nearLimit, keys, forgotten, authErrors,
		storeCalls, storeErrors, fallbacks, failedClosed, storeDown,
	}
}

var (
	decisions = &Metric{
		Kind: Counter, PrometheusName: "ratelimit_decisions_total", OTelName: "ratelimit.decisions", OTelUnit: "{draw}",
		Help:   "Draws that a bucket admitted, refused or, as a shadow, would have refused.",
		Labels: []string{"bucket", "outcome", "reason"},
	}
	held = &Metric{
		Kind: Histogram, PrometheusName: "ratelimit_held_seconds", OTelName: "ratelimit.held", OTelUnit: "s",
		Help:   "Time that held draws waited before they were admitted.",
		Labels: []string{"bucket"},
		Bounds: []float64{.001, .005, .025, .1, .25, .5, 1, 2.5, 10, 60},
	}
	nearLimit = &Metric{
		Kind: Counter, PrometheusName: "ratelimit_near_limit_total", OTelName: "ratelimit.near_limit", OTelUnit: "{warning}",
		Help:   "Times that a key reached the share of its limit at which its bucket warns.",
		Labels: []string{"bucket"},
	}
	keys = &Metric{
		Kind: Gauge, PrometheusName: "ratelimit_keys", OTelName: "ratelimit.keys", OTelUnit: "{key}",
		Help:   "Keys that a bucket holds in this process's memory.",
		Labels: []string{"bucket"},
	}
	forgotten = &Metric{
		Kind: Counter, PrometheusName: "ratelimit_forgotten_keys_total", OTelName: "ratelimit.forgotten_keys", OTelUnit: "{key}",
		Help:   "Keys that a bucket forgot because it was at its bound.",
		Labels: []string{"bucket"},
	}
	authErrors = &Metric{
		Kind: Counter, PrometheusName: "ratelimit_auth_errors_total", OTelName: "ratelimit.auth.errors", OTelUnit: "{request}",
		Help: "Requests for which a policy's Authenticate failed to say who was calling. Rejected credentials do not count.",
	}
	storeCalls = &Metric{
		Kind: Histogram, PrometheusName: "ratelimit_store_call_duration_seconds", OTelName: "ratelimit.store.call.duration", OTelUnit: "s",
		Help:   "Time that calls waited for the shared store, failed ones included.",
		Bounds: []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, 1},
	}
	storeErrors = &Metric{
		Kind: Counter, PrometheusName: "ratelimit_store_errors_total", OTelName: "ratelimit.store.errors", OTelUnit: "{call}",
		Help: "Calls that waited for the shared store and got an error or no answer.",
	}
	fallbacks = &Metric{
		Kind: Counter, PrometheusName: "ratelimit_store_fallbacks_total", OTelName: "ratelimit.store.fallbacks", OTelUnit: "{call}",
		Help: "Calls that were decided in memory because the shared store was unavailable.",
	}
	failedClosed = &Metric{
		Kind: Counter, PrometheusName: "ratelimit_store_failed_closed_total", OTelName: "ratelimit.store.failed_closed", OTelUnit: "{call}",
		Help: "Calls that were not decided because the shared store was unavailable.",
	}
	storeDown = &Metric{
		Kind: Gauge, PrometheusName: "ratelimit_store_down", OTelName: "ratelimit.store.down",
		Help: "1 while a limiter finds its shared store down, else 0.",
	}
)
