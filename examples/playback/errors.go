package main

import (
	"errors"
	"net/http"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
)

// A flatError is the body of every error, in the shape of ratelimit.FlatRefusal.
type flatError struct {
	Error string `json:"error,omitempty"`
	Code  string `json:"error_code,omitempty"`
}

var errorCodes = map[int]string{
	http.StatusBadRequest:            "invalid_request",
	http.StatusUnauthorized:          "unauthorized",
	http.StatusNotFound:              "not_found",
	http.StatusMethodNotAllowed:      "method_not_allowed",
	http.StatusRequestEntityTooLarge: "too_large",
}

var unavailable = flatError{"The request could not be served. Retry later.", "unavailable"}

func writeError(w http.ResponseWriter, _ *http.Request, err error) {
	if e, ok := errors.AsType[*ratelimit.RequestError](err); ok {
		demo.WriteJSON(w, e.Status, flatError{e.Message, errorCodes[e.Status]})
		return
	}
	demo.WriteJSON(w, http.StatusServiceUnavailable, unavailable)
}
