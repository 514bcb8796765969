package demo

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"unicode/utf8"
)

// TrimBOM removes the byte order mark with which some editors start a file.
func TrimBOM(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\ufeff")) }

// DecodeJSON decodes a request's body. Its error is a 400 that says what is wrong.
func DecodeJSON[T any](body []byte, into *T) error {
	if !utf8.Valid(body) { // encoding/json would replace what it cannot read, in silence
		return Fault(http.StatusBadRequest, "The body is not in UTF-8.")
	}
	err := json.Unmarshal(TrimBOM(body), into)
	if err == nil {
		return nil
	}
	switch e, _ := errors.AsType[*json.UnmarshalTypeError](err); {
	case e == nil:
		return Fault(http.StatusBadRequest, "The body is not JSON: %v.", err)
	case e.Field == "":
		return Fault(http.StatusBadRequest, "The body must be a JSON object.")
	default:
		return Fault(http.StatusBadRequest, "%s has the wrong type: a JSON %.40s does not fit there.", e.Field, e.Value)
	}
}

// WriteJSON answers with status and body.
func WriteJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // a client that has gone cannot be told
}
