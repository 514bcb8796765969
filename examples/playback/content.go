package main

import (
	"net/http"
	"slices"

	"github.com/ratelimit/ratelimit/examples/internal/demo"
)

// A collection stands in for a table of content.
type collection []entry

type entry struct {
	ID    string `json:"id"`
	Title string `json:"title"`
}

var (
	episodes  = collection{{"e1", "Episode 1"}, {"e2", "Episode 2"}, {"e3", "Episode 3"}}
	creatives = collection{{"c1", "Poster"}, {"c2", "Banner"}}
	videos    = collection{{"v1", "Trailer"}, {"v2", "Behind the scenes"}}
)

func (c collection) list(w http.ResponseWriter, _ *http.Request) {
	demo.WriteJSON(w, http.StatusOK, map[string]collection{"items": c})
}

func (c collection) get(w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	i := slices.IndexFunc(c, func(e entry) bool { return e.ID == id })
	if i < 0 {
		writeError(w, r, demo.Fault(http.StatusNotFound, "Nothing here has the id %.100q.", id))
		return
	}
	demo.WriteJSON(w, http.StatusOK, c[i])
}
