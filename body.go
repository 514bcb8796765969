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

// A bodyReader reads request bodies into memory before their handler runs. It bounds the memory and time that takes.
type bodyReader struct {
	limit         int  // the largest body, in bytes
	reuseBuffered bool // accept a body that outer middleware has already buffered, whatever its size
	budget        upload.Budget
}

// A bufferedBody is the Body of a request that a bodyReader has read.
type bufferedBody struct {
	bytes.Reader
	all []byte
}

func (*bufferedBody) Close() error { return nil }

// bodyTime is how long a body may take to arrive, for each MiB of the limit on its size.
const bodyTime = 30 * time.Second

// read returns the whole of r's body, and replaces r.Body so that the handler can read it too. While the body
// arrives, its memory counts against owner's share of the budget. Any error is a RequestError.
func (b *bodyReader) read(w http.ResponseWriter, r *http.Request, owner string) ([]byte, error) {
	if r.Body == nil || r.Body == http.NoBody {
		return nil, nil
	}
	for _, coding := range r.Header["Content-Encoding"] {
		if coding = strings.TrimSpace(coding); coding != "" && !strings.EqualFold(coding, "identity") {
			return nil, errCompressed
		}
	}
	if ahead, ok := r.Body.(*bufferedBody); ok && b.reuseBuffered && ahead.Len() == len(ahead.all) {
		return ahead.all, nil
	}
	var body []byte
	var err error
	allowed := bodyTime * time.Duration(min(max(b.limit>>20, 1), 1<<20))
	if !response.ReadWithin(w, r, allowed, func(src io.Reader) { body, err = b.budget.Read(owner, src, r.ContentLength, b.limit) }) {
		return nil, errSlowBody
	}
	if err != nil {
		return nil, b.errorFor(w, err)
	}
	ahead := &bufferedBody{all: body}
	ahead.Reset(body)
	r.Body = ahead
	return body, nil
}

// errorFor returns the RequestError for a body whose read failed with err. It may set Retry-After in w.
func (b *bodyReader) errorFor(w http.ResponseWriter, err error) error {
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

// jsonIn returns body without leading white space, and without the byte order mark that some editors add.
//
// It fails if outer middleware has already parsed the body as a form. The form's fields would otherwise reach
// the handler without being checked.
func jsonIn(r *http.Request, body []byte) ([]byte, error) {
	if len(r.PostForm) > 0 {
		return nil, errNotJSON
	}
	return bytes.TrimLeft(bytes.TrimPrefix(body, []byte("\ufeff")), " \t\r\n"), nil
}

// labelJSON sets r's Content-Type to JSON, so that a handler which picks its decoder by that header reads the
// body as we did. It copies the header map first, because outer middleware may share that map.
func labelJSON(r *http.Request) {
	if given := r.Header["Content-Type"]; len(given) != 1 || given[0] != jsonType {
		h := make(http.Header, len(r.Header)+1)
		maps.Copy(h, r.Header)
		h["Content-Type"], r.Header = []string{jsonType}, h
	}
}
