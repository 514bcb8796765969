package admin

import (
	"encoding/json"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
)

// A subject is one key of one bucket. The zero subject means that the request names no key.
type subject struct {
	bucket *ratelimit.Bucket
	key    []string // its parts
}

// link returns a relative URL that names s. A form sends the same text in its field "link", because the
// URL's escapes preserve every byte of a key. A plain field would alter line ends and invalid UTF-8.
func (s subject) link() string {
	return "?" + url.Values{"bucket": {s.bucket.Name()}, "key": s.key}.Encode()
}

// A request is what a client asks for.
type request struct {
	subject  subject
	action   string
	limit    string // for an override
	duration string // for an override: how long it lasts, or "good" if it never ends
}

// maxBody is the largest request body that the page reads.
const maxBody = 64 << 10

func badRequest(format string, args ...any) error {
	return &fault{Status: http.StatusBadRequest, Message: fmt.Sprintf(format, args...)}
}

// parseRequest returns what r asks for. Its error is a [fault]. With an error it still returns the fields
// that it could read, so that the page can show them again.
func (h *handler) parseRequest(w http.ResponseWriter, r *http.Request) (req request, _ error) {
	r.Body = http.MaxBytesReader(w, r.Body, maxBody)
	fields, err := fieldsOf(r)
	if err != nil {
		return req, badRequest("The request cannot be read: %v.", err)
	}
	word := func(name string) string { return strings.ToLower(strings.TrimSpace(fields.Get(name))) }
	req.action, req.duration, req.limit = word("action"), word("for"), fields.Get("limit")

	if fields.Has("link") { // it replaces the fields that name the subject
		if fields, err = url.ParseQuery(strings.TrimPrefix(fields.Get("link"), "?")); err != nil {
			return req, badRequest("The link cannot be read: %v.", err)
		}
	}
	key := fields["key"]
	for i, part := range fields["find"] { // the look-up form: trim what was typed, and skip an empty second part
		if part = strings.TrimSpace(part); part != "" || i == 0 {
			key = append(key, part)
		}
	}
	if key == nil && !fields.Has("bucket") && r.Method != http.MethodPost {
		return req, nil
	}
	buckets := h.limiter.Buckets()
	at := slices.IndexFunc(buckets, func(b *ratelimit.Bucket) bool { return b.Name() == fields.Get("bucket") })
	switch {
	case at < 0:
		return req, &fault{Status: http.StatusNotFound, Message: fmt.Sprintf("There is no bucket %.100q.", fields.Get("bucket"))}
	case len(key) == 0:
		return req, badRequest(`Name a key, as in key=acme. Repeat that for each part of the key.`)
	}
	req.subject = subject{buckets[at], key}
	return req, nil
}

// fieldsOf returns the fields of the body of r, which is a form or a JSON object, and those of its query.
func fieldsOf(r *http.Request) (url.Values, error) {
	if err := r.ParseForm(); err != nil {
		return nil, err
	}
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" || r.Method != http.MethodPost {
		return r.Form, nil
	}
	var body map[string]stringList
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		return nil, err
	}
	fields := r.URL.Query()
	for name, values := range body {
		fields[name] = values
	}
	return fields, nil
}

// A stringList decodes from a JSON list of strings, or from a single string.
type stringList []string

func (t *stringList) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	return json.Unmarshal(text, (*[]string)(t))
}
