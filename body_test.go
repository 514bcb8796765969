package ratelimit_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

var mebibyte = strings.Repeat(" ", 1<<20)

// uploads are requests to h whose bodies of 1 MiB stop one byte short.
type uploads struct {
	h        http.Handler
	wg       sync.WaitGroup
	ends     []*io.PipeWriter
	mu       sync.Mutex
	statuses map[int]int
}

func (u *uploads) start(key string, length int64) {
	rest, end := io.Pipe()
	u.ends = append(u.ends, end)
	r := request("POST /", "", "Key: "+key)
	r.RemoteAddr = fmt.Sprint("198.51.100.7:", 1000+len(u.ends))
	r.Body, r.ContentLength = io.NopCloser(io.MultiReader(strings.NewReader(mebibyte[1:]), rest)), length
	u.wg.Go(func() {
		status := serve(u.h, r).status
		u.mu.Lock()
		defer u.mu.Unlock()
		u.statuses[status]++
	})
	synctest.Wait()
}

func (u *uploads) finish() map[int]int {
	for _, end := range u.ends {
		_ = end.Close()
	}
	u.wg.Wait()
	return u.statuses
}

func newUploads(t *testing.T) *uploads {
	t.Helper()
	return &uploads{h: newAPI(t, func(p *ratelimit.Policy) { p.Send = ratelimit.Unlimited }).Enforcer.Handler(ok), statuses: map[int]int{}}
}

func TestOneKeysUnfinishedUploadsTakeOnlyItsShare(t *testing.T) {
	for _, length := range []int64{1 << 20, -1} {
		synctest.Test(t, func(t *testing.T) {
			u := newUploads(t)
			before := heap()
			for range 1000 {
				u.start("greedy", length)
			}
			assert.Less(t, heap()-before, int64(20<<20))
			assert.Equal(t, http.StatusOK, serve(u.h, request("POST /", mebibyte, "Key: other")).status)
			assert.Equal(t, http.StatusOK, serve(u.h, request("POST /", "{}", "Key: greedy")).status)
			assert.Equal(t, "1", serve(u.h, request("POST /", mebibyte, "Key: greedy")).header.Get("Retry-After"))
			assert.Equal(t, map[int]int{200: 16, 429: 984}, u.finish())
			assert.Equal(t, http.StatusOK, serve(u.h, request("POST /", mebibyte, "Key: greedy")).status)
		})
	}
}

func TestManyKeysUploadsAreBoundedInAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := newUploads(t)
		for i := range 30 * 16 {
			u.start(fmt.Sprint("greedy", i/16), 1<<20)
		}
		assert.Equal(t, http.StatusOK, serve(u.h, request("POST /", mebibyte, "Key: other")).status)
		for i := range 200 {
			u.start(fmt.Sprint("single", i), 1<<20)
		}
		assert.Equal(t, 256, u.finish()[http.StatusOK])
	})
}

func TestWithNoPolicyTheSizeLimitsGiveEachAddressAShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := &uploads{h: ratelimit.DefaultSizeLimits().Handler(ok), statuses: map[int]int{}}
		for range 300 {
			u.start("", 1<<20)
		}
		assert.Equal(t, http.StatusOK, serve(u.h, request("POST /", mebibyte)).status)
		assert.Equal(t, 16, u.finish()[http.StatusOK])
	})
}

func TestABodyHasThirtySeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u, start := newUploads(t), time.Now()
		u.start("slow", 1<<20)
		u.wg.Wait()
		assert.Equal(t, 30*time.Second, time.Since(start))
		for range 16 { // its memory is free, though its read has not ended
			u.start("slow", 1<<20)
		}
		assert.Equal(t, map[int]int{408: 1, 200: 16}, u.finish())
	})
}

// A pipeListener gives a server the connections that are sent on it.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}
func (pipeListener) Close() error   { return nil }
func (pipeListener) Addr() net.Addr { return new(net.TCPAddr) }

// servePipe returns a connection to a real server that works in fake time.
func servePipe(h http.Handler) net.Conn {
	client, server := net.Pipe()
	l := make(pipeListener, 1)
	l <- server
	close(l)
	_ = (&http.Server{Handler: h}).Serve(l) // returns once it has accepted the connection
	return client
}

func TestASlowBodyOnAConnectionIsAnsweredAndCounted(t *testing.T) {
	for _, layer := range []string{"nothing", "TimeoutHandler"} {
		between := layers(t)[layer]
		synctest.Test(t, func(t *testing.T) {
			a := newAPI(t)
			conn := servePipe(between(a))
			_, err := io.WriteString(conn, "POST / HTTP/1.1\r\nHost: x\r\nKey: k\r\nContent-Length: 100\r\n\r\n{")
			require.NoError(t, err)
			defer conn.Close()
			resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
			require.NoError(t, err)
			assert.Equal(t, http.StatusRequestTimeout, resp.StatusCode, layer)
			assert.True(t, resp.Close, layer)
			assert.Equal(t, 99, a.left(a.Send.For("k")), layer)
		})
	}
}

func TestTheSizeLimitsAsMiddleware(t *testing.T) {
	limits := ratelimit.DefaultSizeLimits()
	limits.DataValue = 3
	limits.CountDevices = func(_ *http.Request, n ratelimit.Notification) (int, error) {
		return 600_000 * len(n.IncludedSegments), nil
	}
	checked := limits.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n, sent := ratelimit.NotificationFrom(r.Context())
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintln(w, sent, n.Devices, n.Data, len(body))
	}))
	for _, h := range []http.Handler{checked, newAPI(t).Enforcer.Handler(checked)} {
		for _, c := range []struct {
			line, body string
			status     int
			says       string
		}{
			{"POST /", "\ufeff" + `{"included_segments":["a"],"data":{"k":"longer"},"mine":1}` + "\r\n", 200, "true 600000 map[k:lon] 63"},
			{"DELETE /", "", 200, "false 0 map[] 0"},
			{"GET /", "ignored", 200, "false 0 map[] 7"},
			{"POST /", `{"buttons":[1,2]}`, 422, "Send one button."},
			{"POST /", `{"included_segments":["a","b"]}`, 422, "This send reaches 1,200,000 devices."},
			{"POST /", "buttons=1&buttons=2", 400, "not JSON"},
			{"POST /", `{}{"buttons":[1,2]}`, 400, "not JSON"},
			{"POST /", "{\"url\":\"caf\xe9\"}", 400, "not in UTF-8"},
			{"POST /", `{"contents":{"en":1}}`, 400, "contents has the wrong type"},
			{"POST /", mebibyte + " ", 413, "larger than 1048576 bytes"},
		} {
			a := serve(h, request(c.line, c.body, "Key: k"))
			assert.Equal(t, c.status, a.status, c.says)
			assert.Contains(t, a.body, c.says)
		}
	}

	roomy := newAPI(t, func(p *ratelimit.Policy) { p.MaxBodyBytes = 2 << 20 }).Enforcer.Handler(checked)
	assert.Equal(t, http.StatusOK, serve(roomy, request("POST /", mebibyte+"{}", "Key: k")).status)
	assert.Contains(t, panicOf(func() { ratelimit.SizeLimits{}.Handler(ok) }), "start from DefaultSizeLimits")
}
