package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

// An event is one piece of the model's stream.
type event struct {
	Text        string `json:"text"`
	TotalTokens int    `json:"total_tokens"` // of the prompt and the answer so far
}

const answer = "This stand-in gives the same answer to every prompt, one word at a time."

// standInModel returns a model server for which a word is a token. It streams
// server-sent events, and calls pause after each.
func standInModel(pause func(context.Context)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var c completion
		if err := json.NewDecoder(r.Body).Decode(&c); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		promptTokens := len(strings.Fields(c.Prompt))
		for i, word := range strings.Fields(answer) {
			if i >= c.MaxTokens || r.Context().Err() != nil {
				return
			}
			data, _ := json.Marshal(event{word, promptTokens + i + 1}) // a string and an int always encode
			fmt.Fprintf(w, "data: %s\n\n", data)
			if http.NewResponseController(w).Flush() != nil {
				return
			}
			pause(r.Context())
		}
	})
}
