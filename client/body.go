package client

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"time"
)

const (
	maxBufferedResponse = 64 << 10

	// bodyGrace lets a body that was sent just behind its headers arrive, however short the wait for a retry is.
	bodyGrace = 50 * time.Millisecond
)

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

func rewindable(req *http.Request) bool { return !hasBody(req) || req.GetBody != nil }

// rewind returns req with a fresh copy of its body, ready to be sent again. req must be rewindable.
func rewind(req *http.Request) (*http.Request, error) {
	if !hasBody(req) {
		return req, nil
	}
	body, err := req.GetBody()
	if err != nil {
		return nil, err
	}
	next := *req
	next.Body = body
	return &next, nil
}

// freeConnection reads a short response body into memory. The connection can then serve other calls during the
// wait for a retry, and the response can still be returned if the call gives up. The read runs in the
// background, so a body that stalls does not delay the retry. Closing the body ends the read.
func freeConnection(ctx context.Context, resp *http.Response) {
	if resp == nil || resp.ContentLength <= 0 || resp.ContentLength > maxBufferedResponse {
		return
	}
	body := &bufferedBody{ReadCloser: resp.Body, filled: make(chan struct{})}
	resp.Body = body
	go func() {
		defer close(body.filled)
		// A read error is left for the caller, who meets it again after the bytes that did arrive.
		_, _ = body.head.ReadFrom(io.LimitReader(body.ReadCloser, maxBufferedResponse))
	}()
	sleep(ctx, bodyGrace, body.filled)
}

// A bufferedBody is a response body whose first bytes are read ahead.
type bufferedBody struct {
	io.ReadCloser
	head   bytes.Buffer
	filled chan struct{} // closed when the reading ahead has ended
}

func (b *bufferedBody) Read(p []byte) (int, error) {
	<-b.filled
	if b.head.Len() > 0 {
		return b.head.Read(p)
	}
	return b.ReadCloser.Read(p)
}

func closeBody(body io.Closer) {
	if body != nil {
		body.Close()
	}
}
