package admin

// A column is one minute of a chart that is 100 high. Its refusals stand on top of what was admitted.
type column struct {
	minuteView
	X                                  int
	Top, RefusedHeight, AdmittedHeight float64
}

// AdmittedTop returns the y coordinate at which the admitted part begins.
func (c column) AdmittedTop() float64 { return c.Top + c.RefusedHeight }

// chart returns a column for each minute, scaled so that the busiest minute fills the chart.
func chart(minutes []minuteView) []column {
	var most int64
	for _, m := range minutes {
		most = max(most, m.Admitted+m.Refused)
	}
	height := func(n int64) float64 { // even a single call shows
		if n <= 0 {
			return 0
		}
		return float64(3 + 94*n/most)
	}
	columns := make([]column, len(minutes))
	for i, m := range minutes {
		refused, admitted := height(m.Refused), height(m.Admitted)
		columns[i] = column{m, 10*i + 1, 100 - refused - admitted, refused, admitted}
	}
	return columns
}
