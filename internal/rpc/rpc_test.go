package rpc

import (
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// The tests of grpclimit have real clients read these answers.

func TestTheProtocolOfARequestIsFoundWithoutAllocating(t *testing.T) {
	for _, c := range []struct {
		method, query, contentType, version string
		want                                Protocol
	}{
		{"POST", "", "application/grpc", "", GRPC},
		{"POST", "", "Application/GRPC+json; charset=utf-8", "", GRPC},
		{"POST", "", "application/grpc-web+proto", "", GRPC},
		{"POST", "", "application/grpc-web-text", "", GRPC},
		{"POST", "", "application/connect+json", "", ConnectStream},
		{"POST", "", "application/connect+proto", "1", ConnectStream},
		{"POST", "", "application/json", "1", ConnectUnary},
		{"GET", "encoding=json&connect=v1&message=%7B%7D", "", "", ConnectUnary},

		{"POST", "", "application/json; charset=UTF-8", "", None},
		{"POST", "", "application/grpcurl", "", None},
		{"POST", "", "application/grpc+x, text/html", "", None},
		{"POST", "connect=v1", "", "", None},
		{"GET", "connect=v1", "", "", None},
		{"GET", "encoding=json&reconnect=v1&connect=v10", "", "", None},
		{"GET", "", "application/grpc", "", None},
	} {
		r := httptest.NewRequest(c.method, "/a.B/C?"+c.query, strings.NewReader("message"))
		r.Header.Set("Content-Type", c.contentType)
		if c.version != "" {
			r.Header.Set("Connect-Protocol-Version", c.version)
		}
		assert.Equal(t, c.want, ProtocolOf(r), "%+v", c)
		assert.Zero(t, testing.AllocsPerRun(10, func() { ProtocolOf(r) }), "%+v", c)
	}
}

func TestThePushbackRoundsUp(t *testing.T) {
	for wait, want := range map[time.Duration]string{
		0: "", Never: "-1", 1: "1", time.Millisecond: "1", time.Millisecond + 1: "2", math.MaxInt64: "9223372036855",
	} {
		h := http.Header{}
		GRPC.Answer(h, new(http.Request), Status{Code: ResourceExhausted, Wait: wait})
		assert.Equal(t, want, h.Get(Pushback))
	}
}

func TestAMessageStaysText(t *testing.T) {
	s, h := Status{Code: Internal, Message: "5% \"é\"\r\n<\xff"}, http.Header{}
	GRPC.Answer(h, new(http.Request), s)
	assert.Equal(t, `5%25 "%C3%A9"%0D%0A<%EF%BF%BD`, h.Get("Grpc-Message"))
	assert.JSONEq(t, `{"code":"internal","message":"5% \"é\"\r\n<\ufffd"}`, string(ConnectUnary.Answer(h, new(http.Request), s).Body))
}
