package main

import (
	"errors"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
)

// An answer is what one item gets: a ticket or an error.
type answer struct {
	Status    int       `json:"status"`
	Ticket    ticket    `json:"ticket,omitempty"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	flatError
	Reason     string `json:"reason,omitempty"`
	RetryAfter int64  `json:"retry_after,omitempty"` // in seconds
}

// playback answers POST /playback: with 200 if any item was served, and otherwise
// with 429 and the shortest of the waits.
func (a *api) playback(w http.ResponseWriter, r *http.Request) {
	items, batch, err := readItems(w, r)
	if err != nil {
		writeError(w, r, err)
		return
	}

	answers := make([]answer, len(items))
	var refused []ratelimit.Decision
	for i, result := range a.ticketsFor(r.Context(), organisationOf(r), items) {
		if refusal, ok := errors.AsType[refusal](result.Err); ok {
			answers[i], refused = refusedAnswer(refusal.Decision), append(refused, refusal.Decision)
		} else if result.Err != nil {
			writeError(w, r, result.Err)
			return
		} else {
			answers[i] = answer{Status: http.StatusOK, Ticket: result.Value, ExpiresAt: result.Expires.UTC()}
		}
	}

	status, failure := http.StatusOK, flatError{}
	if len(refused) == len(items) {
		a.limiter.SetHeaders(w, refused...)
		status, failure = http.StatusTooManyRequests, rateLimited
	}
	if !batch {
		demo.WriteJSON(w, status, answers[0])
		return
	}
	demo.WriteJSON(w, status, struct {
		flatError
		Items []answer `json:"items"`
	}{failure, answers})
}

var rateLimited = flatError{"The playback limit is reached.", "rate_limited"}

func refusedAnswer(d ratelimit.Decision) answer {
	a := answer{
		Status:     http.StatusTooManyRequests,
		flatError:  rateLimited,
		RetryAfter: int64((d.RetryAfter + time.Second - 1) / time.Second),
	}
	switch d.Reason {
	case ratelimit.Shed:
		a.Error, a.Reason = "The playback limit is nearly reached, so prefetch gives way to play.", "prefetch_shed"
	case ratelimit.NeverFits:
		a.Error, a.Reason = "The playback limit has no room for this request, and waiting will not help.", d.Reason.String()
	}
	return a
}
