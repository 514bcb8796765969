package ratelimit

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/ratelimit/ratelimit/internal/audience"
)

var errLargeAudience = &RequestError{
	Status:  http.StatusUnprocessableEntity,
	Field:   "included_segments",
	Message: fmt.Sprintf("A send names at most %d segments in included_segments, and at most as many tags.", audience.MaxSegments),
}

// readBody returns the whole of r's body, or a RequestError if it cannot be
// classified: it is compressed, larger than limit or broken off.
func readBody(r *http.Request, limit int) ([]byte, error) {
	if r.Body == nil || r.Body == http.NoBody {
		return nil, nil
	}
	for _, coding := range r.Header["Content-Encoding"] {
		if coding = strings.TrimSpace(coding); coding != "" && !strings.EqualFold(coding, "identity") {
			return nil, &RequestError{
				Status:  http.StatusUnsupportedMediaType,
				Message: "The body is compressed. Send it with no Content-Encoding.",
			}
		}
	}
	if r.ContentLength > int64(limit) {
		return nil, bodyTooLarge(int64(limit))
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, int64(limit)))
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, bodyTooLarge(tooLarge.Limit)
	} else if err != nil {
		return nil, &RequestError{Status: http.StatusBadRequest, Message: "The body was broken off before its end."}
	}
	return body, nil
}

func bodyTooLarge(limit int64) error {
	return &RequestError{
		Status:  http.StatusRequestEntityTooLarge,
		Message: fmt.Sprintf("The body is larger than %d bytes.", limit),
	}
}

// classifyJSON is the default of [Policy.Classify].
func classifyJSON(_ *http.Request, body []byte) (Audience, error) {
	segments, tags, err := audience.Read(bytes.TrimPrefix(body, []byte("\ufeff"))) // a handler may skip a byte order mark
	if err != nil {
		return Audience{}, errLargeAudience
	}
	return Audience{segments, tags}, nil
}
