package main

import (
	"sync"
	"time"
	_ "time/tzdata" // for hosts with no zone database
)

type tenant struct {
	id    string
	plan  string
	since time.Time      // the start of the first billing month
	zone  *time.Location // whose clocks the tenant's days and months follow
}

// tenants stands in for a database, which would hold hashes of the API keys.
type tenants struct {
	mu    sync.Mutex
	byKey map[string]tenant
}

func newTenants() *tenants {
	newYork, berlin := mustLoadZone("America/New_York"), mustLoadZone("Europe/Berlin")
	return &tenants{byKey: map[string]tenant{
		"demo-key-shop": {id: "shop", plan: "free", since: time.Date(2026, 1, 31, 9, 30, 0, 0, newYork), zone: newYork},
		"demo-key-news": {id: "news", plan: "free", since: time.Date(2026, 6, 15, 0, 0, 0, 0, berlin), zone: berlin},
	}}
}

func mustLoadZone(name string) *time.Location {
	zone, err := time.LoadLocation(name)
	if err != nil {
		panic(err)
	}
	return zone
}

func (ts *tenants) find(key string) (tenant, bool) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t, ok := ts.byKey[key]
	return t, ok
}

// setPlan moves a tenant to another plan, and returns it. Its billing month goes on.
func (ts *tenants) setPlan(key, plan string) tenant {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.byKey[key]
	t.plan = plan
	ts.byKey[key] = t
	return t
}
