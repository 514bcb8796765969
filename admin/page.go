package admin

import (
	"cmp"
	"crypto/sha256"
	_ "embed" // the page and its style
	"encoding/base64"
	"fmt"
	"html/template"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit"
)

var (
	//go:embed page.html
	pageText string

	//go:embed page.css
	styleText string
)

// style returns the style as a browser sees it, whatever line ends the checkout has.
var style = sync.OnceValue(func() string { return strings.ReplaceAll(styleText, "\r", "") })

// policy returns the Content-Security-Policy. It allows the page's own style, and nothing else.
var policy = sync.OnceValue(func() string {
	hash := sha256.Sum256([]byte(style()))
	return "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(hash[:]) +
		"'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
})

var pageTemplate = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{
		"style":  func() template.CSS { return template.CSS(style()) },
		"number": number,
		"count":  func(n int) string { return number(int64(n)) },
		"plain":  plain,
		"wait":   wait,
		"chart":  chart,
		"some":   func(all []overrideView) []overrideView { return all[:min(len(all), overridesShown)] },
	}).Parse(pageText))
})

// overridesShown is how many of a bucket's overrides the page lists. The JSON has them all.
const overridesShown = 50

// A page is a view, and what came of the last request.
type page struct {
	*view
	Problem *fault
	Done    string
	Typed   string // the limit of a change that failed
	Chosen  string // and how long it was to hold
}

// Offer returns what the field for a new limit starts with. Twice an assumed limit could be less than the key has.
func (p page) Offer() string {
	twice := doubled(p.Key.Limit)
	if p.Typed != "" || p.Key.LimitAssumed || twice == p.Key.Limit {
		return p.Typed
	}
	return twice.String()
}

// Lasts returns the preset duration of a new limit. There is none where a day would cut an override short.
func (p page) Lasts() string {
	const day = 24*time.Hour + time.Second // p.Time is rounded down
	if o := p.Key.Override; o != nil && (o.Until.IsZero() || o.Until.Sub(p.Time) > day) {
		return p.Chosen
	}
	return cmp.Or(p.Chosen, "24h")
}

func writePage(w http.ResponseWriter, p page) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if p.Problem != nil {
		w.WriteHeader(p.Problem.Status)
	}
	_ = pageTemplate().Execute(w, p) // the client may have left
}

// number writes n with commas.
func number(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// plain returns a part of a key as it is, or in quotes if it has anything that could not be seen.
func plain(part string) string {
	hidden := func(r rune) bool { return !strconv.IsPrint(r) || r == '"' }
	if part == "" || part != strings.TrimSpace(part) || !utf8.ValidString(part) || strings.ContainsFunc(part, hidden) {
		return strconv.Quote(part)
	}
	return part
}

// wait writes d in its two largest units, rounded up to seconds.
func wait(d time.Duration) string {
	s := int64((d + time.Second - 1) / time.Second)
	switch {
	case s < 60:
		return fmt.Sprintf("%d s", s)
	case s < 3600:
		return fmt.Sprintf("%d min %d s", s/60, s%60)
	case s < 48*3600:
		return fmt.Sprintf("%d h %d min", s/3600, s/60%60)
	}
	return fmt.Sprintf("%d days %d h", s/86400, s/3600%24)
}

// doubled returns twice a limit, with the same windows. If there is no such limit, it returns the same one.
func doubled(l ratelimit.Limit) ratelimit.Limit {
	text := strings.TrimPrefix(l.WithBurst(l.Count()).String(), strconv.Itoa(l.Count()))
	twice, _ := ratelimit.ParseLimit(strconv.Itoa(2*l.Count()) + text)
	if twice = twice.WithBurst(2 * l.Burst()); twice.Validate() != nil {
		return l
	}
	return twice
}

// A column is one minute of a chart that is 100 high. Its refusals stand on top of what was admitted.
type column struct {
	minuteView
	X                                  int
	Top, RefusedHeight, AdmittedHeight float64
}

// AdmittedTop returns where the lower part begins.
func (c column) AdmittedTop() float64 { return c.Top + c.RefusedHeight }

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
