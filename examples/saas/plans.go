package main

// A plan is what a tenant pays for. Days and months are counted in credits.
type plan struct {
	perSecond        int // requests, whatever they cost
	perDay, perMonth int
}

var plans = map[string]plan{
	"free":     {perSecond: 10, perDay: 1_000, perMonth: 10_000},
	"team":     {perSecond: 50, perDay: 20_000, perMonth: 250_000},
	"business": {perSecond: 200, perDay: 500_000, perMonth: 5_000_000},
}

// The routes' costs, in credits.
const (
	accountCost = 0 // a tenant with no credits left can still see why, and upgrade
	searchCost  = 1
	exportCost  = 200
)
