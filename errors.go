package ratelimit

// A RequestError is a fault in a request, with the answer that it should get.
type RequestError struct {
	Status  int    // the HTTP status
	Field   string // the field of the body that is at fault, if there is one
	Message string // a sentence for the client
}

// Error returns the message.
func (e *RequestError) Error() string { return e.Message }
