package client_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/client"
)

// Frames of RFC 9113: a length of 3 bytes, a type, flags, a stream of 4 bytes, and the payload.
const (
	settingsFrame = "\x00\x00\x00\x04\x00\x00\x00\x00\x00"
	resetFrame    = "\x00\x00\x04\x03\x00\x00\x00\x00\x01" + "\x00\x00\x00\x02"                 // stream 1, INTERNAL_ERROR
	goAwayFrame   = "\x00\x00\x08\x07\x00\x00\x00\x00\x00" + "\x00\x00\x00\x01\x00\x00\x00\x00" // after stream 1, NO_ERROR
	okFrame       = "\x00\x00\x01\x01\x05\x00\x00\x00\x01" + "\x88"                             // stream 1 ends with 200
)

// answerWithFrame reads an HTTP/2 connection up to its first request, answers with one frame and hangs up.
func answerWithFrame(conn net.Conn, frame string) {
	defer conn.Close()
	const preface, headersType = 24, 1
	var head [9]byte
	for skip := int64(preface); ; skip = int64(head[1])<<8 | int64(head[2]) {
		_, _ = io.CopyN(io.Discard, conn, skip)
		if head[3] == headersType {
			break
		}
		if _, err := io.ReadFull(conn, head[:]); err != nil {
			return
		}
	}
	go func() { _, _ = io.Copy(io.Discard, conn) }()
	_, _ = io.WriteString(conn, settingsFrame+frame)
	synctest.Wait()
}

func TestACallThatHTTP2BreaksOffIsRepeatedWhenThatIsSafe(t *testing.T) {
	for name, frame := range map[string]string{"reset": resetFrame, "GOAWAY": goAwayFrame} {
		for method, repeated := range map[string]bool{"GET": true, "POST": false} {
			t.Run(name+"/"+method, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					var dials atomic.Int32
					base := &http.Transport{Protocols: new(http.Protocols)}
					base.Protocols.SetUnencryptedHTTP2(true)
					base.DialContext = func(context.Context, string, string) (net.Conn, error) {
						ours, theirs := net.Pipe()
						go answerWithFrame(theirs, []string{frame, okFrame}[dials.Add(1)-1])
						return ours, nil
					}
					got := call(&client.Transport{Base: base}, request(method+" /"))
					assert.Equal(t, repeated, got.status == http.StatusOK, got.err)
				})
			})
		}
	}
}
