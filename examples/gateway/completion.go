package main

import (
	"errors"
	"io"
	"net/http"

	"github.com/ratelimit/ratelimit/examples/internal/demo"
)

const (
	maxBodyBytes     = 1 << 20
	defaultMaxTokens = 1024
	highestMaxTokens = 8192
)

// A completion is one call to the model.
type completion struct {
	Prompt    string `json:"prompt"`
	MaxTokens int    `json:"max_tokens"` // of the answer

	used int // the tokens that the call has used so far; the proxy counts them
}

func readCompletion(w http.ResponseWriter, r *http.Request) (*completion, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, demo.Fault(http.StatusRequestEntityTooLarge, "The body is larger than 1 MiB.")
	}
	if err != nil {
		return nil, demo.Fault(http.StatusBadRequest, "The body did not arrive whole.")
	}
	c := &completion{MaxTokens: defaultMaxTokens}
	if err := demo.DecodeJSON(body, c); err != nil {
		return nil, err
	}
	if c.Prompt == "" {
		return nil, demo.Fault(http.StatusUnprocessableEntity, "prompt is missing.")
	}
	if c.MaxTokens < 1 || c.MaxTokens > highestMaxTokens {
		return nil, demo.Fault(http.StatusUnprocessableEntity, "max_tokens is a whole number from 1 to %d.", highestMaxTokens)
	}
	return c, nil
}

// promptEstimate guesses four bytes to a token. Only the model knows the true count.
func (c *completion) promptEstimate() int { return (len(c.Prompt) + 3) / 4 }

// estimate returns the tokens of the prompt and of the longest answer.
func (c *completion) estimate() int { return c.promptEstimate() + c.MaxTokens }
