package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
)

// longestStream bounds how long a stalled model or client can keep a stream's place.
const longestStream = 10 * time.Minute

// newGateway returns the gateway to the model server at model.
func newGateway(model *url.URL, opts ...ratelimit.Option) http.Handler {
	return demo.Routes(map[string]http.Handler{
		"POST /v1/completions": authenticate(limit(proxy{model}.forward, opts...)),
	}, ratelimit.WriteError)
}

type proxy struct{ model *url.URL }

// forward streams the model's answer to c, and keeps c.used up to date meanwhile.
func (p proxy) forward(w http.ResponseWriter, r *http.Request, c *completion) {
	// Send on just what was estimated, so that the model cannot read another max_tokens.
	body, err := json.Marshal(c)
	if err != nil {
		ratelimit.WriteError(w, r, err)
		return
	}
	deadline := time.Now().Add(longestStream)
	ctx, cancel := context.WithDeadline(r.Context(), deadline)
	defer cancel()
	if err := http.NewResponseController(w).SetWriteDeadline(deadline); err != nil {
		ratelimit.WriteError(w, r, err)
		return
	}

	reverse := httputil.ReverseProxy{
		Rewrite: func(pr *httputil.ProxyRequest) {
			pr.SetURL(p.model)
			// The client's headers stay here: they hold its key, and may ask for an encoding that the meter cannot read.
			pr.Out.Header = http.Header{"Content-Type": {"application/json"}}
			pr.Out.Body, pr.Out.ContentLength, pr.Out.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
		},
		ModifyResponse: func(res *http.Response) error {
			if res.StatusCode == http.StatusOK {
				c.used = c.promptEstimate() // until the first event
				res.Body = &meter{ReadCloser: res.Body, used: &c.used}
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if r.Context().Err() != nil { // the client hung up, but the model may have read the prompt
				c.used = c.promptEstimate()
				return
			}
			log.Printf("calling the model: %v", err)
			ratelimit.WriteError(w, r, demo.Fault(http.StatusBadGateway, "The model did not answer. No tokens were used."))
		},
	}
	reverse.ServeHTTP(w, r.WithContext(ctx))
}
