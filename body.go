package ratelimit

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/field"
	"github.com/ratelimit/ratelimit/internal/response"
	"github.com/ratelimit/ratelimit/internal/upload"
)

// A bodyReader reads the bodies of requests ahead of their handler, in bounded memory and time.
type bodyReader struct {
	limit  int  // bytes
	yields bool // a body that was read further out is taken as it is, whatever its size
	budget upload.Budget
}

// A bufferedBody is the Body of a request that has been read ahead.
type bufferedBody struct {
	bytes.Reader
	all []byte
}

func (*bufferedBody) Close() error { return nil }

// bodyTime is how long a body may take to arrive, for each MiB of the limit on its size.
const bodyTime = 30 * time.Second

// read returns the whole of r's body, and replaces r.Body so that the handler gets it
// too. The memory counts against the share of owner. Its error is a RequestError.
func (b *bodyReader) read(w http.ResponseWriter, r *http.Request, owner string) ([]byte, error) {
	if r.Body == nil || r.Body == http.NoBody {
		return nil, nil
	}
	for _, coding := range r.Header["Content-Encoding"] {
		if coding = strings.TrimSpace(coding); coding != "" && !strings.EqualFold(coding, "identity") {
			return nil, errCompressed
		}
	}
	if ahead, ok := r.Body.(*bufferedBody); ok && b.yields && ahead.Len() == len(ahead.all) {
		return ahead.all, nil
	}
	var body []byte
	var err error
	allowed := bodyTime * time.Duration(min(max(b.limit>>20, 1), 1<<20))
	if !response.ReadWithin(w, r, allowed, func(src io.Reader) { body, err = b.budget.Read(owner, src, r.ContentLength, b.limit) }) {
		return nil, errSlowBody
	}
	if err != nil {
		return nil, b.explain(w, err)
	}
	ahead := &bufferedBody{all: body}
	ahead.Reset(body)
	r.Body = ahead
	return body, nil
}

// explain returns the answer to a request whose body could not be read.
func (b *bodyReader) explain(w http.ResponseWriter, err error) error {
	limit := int64(b.limit)
	switch outer, capped := errors.AsType[*http.MaxBytesError](err); {
	case capped:
		limit = outer.Limit
	case errors.Is(err, upload.ErrNoRoom):
		field.SetRetryAfter(w.Header(), time.Second)
		return errManyBodies
	case !errors.Is(err, upload.ErrTooLarge):
		return errBrokenBody
	}
	return &RequestError{Status: http.StatusRequestEntityTooLarge, Message: fmt.Sprintf("The body is larger than %d bytes.", limit)}
}

var (
	errCompressed = &RequestError{Status: http.StatusUnsupportedMediaType, Message: "The body is compressed. Send it with no Content-Encoding."}
	errSlowBody   = &RequestError{Status: http.StatusRequestTimeout, Message: "The body took too long to arrive."}
	errManyBodies = &RequestError{Status: http.StatusTooManyRequests, Message: "Too many large bodies are being sent at once. Retry after 1 second."}
	errBrokenBody = &RequestError{Status: http.StatusBadRequest, Message: "The body was broken off before its end."}
	errNotJSON    = &RequestError{Status: http.StatusBadRequest, Message: "The body is not JSON."}
)

// jsonIn returns the text of r's body without the byte order mark that some editors add.
// It is empty if the body is blank. Its error is for a body that has been taken as a form
// further out, so that its fields would reach the handler unseen.
func jsonIn(r *http.Request, body []byte) ([]byte, error) {
	if len(r.PostForm) > 0 {
		return nil, errNotJSON
	}
	return bytes.TrimLeft(bytes.TrimPrefix(body, []byte("\ufeff")), " \t\r\n"), nil
}

// labelJSON makes a handler that picks its decoder by Content-Type read the body as we
// have. It leaves alone the header map that r may share with the request further out.
func labelJSON(r *http.Request) {
	if given := r.Header["Content-Type"]; len(given) != 1 || given[0] != jsonType {
		h := make(http.Header, len(r.Header)+1)
		maps.Copy(h, r.Header)
		h["Content-Type"], r.Header = []string{jsonType}, h
	}
}
