package client

import (
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// canned answers at once, so that a benchmark times the Transport alone.
type canned struct{ resp *http.Response }

func (c canned) RoundTrip(*http.Request) (*http.Response, error) { return c.resp, nil }

func BenchmarkOverhead(b *testing.B) {
	const roomy = `RateLimit-Policy: 6000000000;w=60;burst=6000;name="ip", 500000000;w=1;burst=100;name="send"
RateLimit-Limit: 100
RateLimit-Remaining: 99
RateLimit-Reset: 1`
	const send = `{"include_subscription_ids":["6392d91a-b206-4b7b-a620-cd68e32c3a76"],"contents":{"en":"Hello"}}`
	large := `{"include_subscription_ids":[` + strings.Repeat(`"6392d91a-b206-4b7b-a620-cd68e32c3a76",`, 499) + `"x"]}`
	for _, c := range []struct {
		name, method, body, headers string
		pace                        bool
	}{
		{"get/no_headers", "GET", "", "", false},
		{"get", "GET", "", roomy, false},
		{"get/paced", "GET", "", roomy, true},
		{"send", "POST", send, roomy, false},
		{"send/paced", "POST", send, roomy, true},
		{"send/500_ids", "POST", large, roomy, false},
		{"broadcast", "POST", `{"included_segments":["All"],"contents":{"en":"Hello"}}`, roomy, false},
	} {
		b.Run(c.name, func(b *testing.B) {
			tr := Transport{Base: canned{response(200, c.headers)}, Pace: c.pace}
			req, err := http.NewRequest(c.method, "https://api.test/api/v1/notifications", strings.NewReader(c.body))
			require.NoError(b, err)
			req.Header.Set("Authorization", "Key 0123456789abcdef0123456789abcdef")
			b.ReportAllocs()
			for b.Loop() {
				if _, err := tr.RoundTrip(req); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkEveryAccountNew(b *testing.B) {
	n := 0
	tr := Transport{
		Base:    canned{response(200, standardHeaders)},
		Account: func(*http.Request) string { n++; return strconv.Itoa(n) },
	}
	req, err := http.NewRequest(http.MethodGet, "https://api.test/api/v1/notifications/1", nil)
	require.NoError(b, err)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := tr.RoundTrip(req); err != nil {
			b.Fatal(err)
		}
	}
}
