package main

import "sync"

// maxRecordBytes bounds the notifications that are kept. The oldest go first.
const maxRecordBytes = 32 << 20

type record struct {
	app, id      string
	devices      int
	notification []byte // as JSON
}

func (r record) size() int { return len(r.notification) + 256 } // with its place in the map

// records are the most recent notifications. The zero value has none.
type records struct {
	mu    sync.Mutex
	byID  map[string]record
	order []string
	bytes int
}

func (rs *records) add(r record) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.byID == nil {
		rs.byID = map[string]record{}
	}
	rs.byID[r.id], rs.order = r, append(rs.order, r.id)
	for rs.bytes += r.size(); rs.bytes > maxRecordBytes; rs.order = rs.order[1:] {
		rs.bytes -= rs.byID[rs.order[0]].size()
		delete(rs.byID, rs.order[0])
	}
}

func (rs *records) find(app, id string) (record, bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r, ok := rs.byID[id]
	return r, ok && r.app == app
}
