package main

import (
	"bytes"
	"encoding/json"
	"io"
)

// A meter passes on the model's stream, and notes the usage that its events report.
type meter struct {
	io.ReadCloser
	used    *int
	pending []byte // the start of a line whose end has not come yet
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.ReadCloser.Read(p)
	m.pending = append(m.pending, p[:n]...)
	for {
		line, rest, whole := bytes.Cut(m.pending, []byte("\n"))
		if !whole {
			return n, err
		}
		m.pending = rest
		var e event
		if data, ok := bytes.CutPrefix(line, []byte("data: ")); ok && json.Unmarshal(data, &e) == nil && e.TotalTokens > 0 {
			*m.used = e.TotalTokens
		}
	}
}
