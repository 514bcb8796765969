package ratelimit

import (
	"errors"
	"net/http"
)

// A RequestError is a fault in a request, with the answer that it should get.
type RequestError struct {
	Status  int    // the HTTP status, from 400 to 599
	Field   string // the field of the body that is at fault, if there is one
	Message string // a sentence for the client
}

// Error returns the message.
func (e *RequestError) Error() string { return e.Message }

// WriteError answers r with the status of the [RequestError] in err, and its
// message as {"message":"..."}. Any other error is a 500 that does not show it.
func WriteError(w http.ResponseWriter, r *http.Request, err error) {
	e, _ := errors.AsType[*RequestError](err)
	if e == nil || e.Status < 400 || e.Status > 599 {
		e = &RequestError{Status: http.StatusInternalServerError, Message: "Internal server error."}
	}
	releaseBody(w, r)
	writeMessage(w, e.Status, e.Message)
}
