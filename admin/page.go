package admin

import (
	"cmp"
	"crypto/sha256"
	_ "embed" // the page and its style
	"encoding/base64"
	"html/template"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
)

var (
	//go:embed page.html
	pageText string

	//go:embed page.css
	styleText string
)

// style returns the style sheet without carriage returns. A browser drops them before it checks the hash
// in the Content-Security-Policy, and a checkout on Windows may have them.
var style = sync.OnceValue(func() string { return strings.ReplaceAll(styleText, "\r", "") })

// contentSecurityPolicy returns the value of that header. It allows the page's own style, and nothing else.
var contentSecurityPolicy = sync.OnceValue(func() string {
	hash := sha256.Sum256([]byte(style()))
	return "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(hash[:]) +
		"'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
})

var pageTemplate = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{
		"style":          func() template.CSS { return template.CSS(style()) },
		"number":         formatNumber,
		"count":          func(n int) string { return formatNumber(int64(n)) },
		"keyPart":        formatKeyPart,
		"duration":       formatDuration,
		"chart":          chart,
		"firstOverrides": func(all []overrideView) []overrideView { return all[:min(len(all), overridesShown)] },
	}).Parse(pageText))
})

// overridesShown is how many of a bucket's overrides the page lists. The JSON has them all.
const overridesShown = 50

// A page is the data of the HTML template: a view, and the result of the request.
type page struct {
	*view
	Problem *fault
	Done    string // the note that confirms a change

	// These refill the form after a change has failed.
	TypedLimit, ChosenDuration string
}

// PresetLimit returns the text that the field for a new limit starts with, which is usually twice the key's
// limit. If the key's limit is only assumed there is no preset, because twice a guess could lower the real limit.
func (p page) PresetLimit() string {
	twice := doubled(p.Key.Limit)
	if p.TypedLimit != "" || p.Key.LimitAssumed || twice == p.Key.Limit {
		return p.TypedLimit
	}
	return twice.String()
}

// PresetDuration returns the duration that the form starts with, which is usually a day. If the key has an
// override that lasts longer there is no preset, so that nobody shortens that override by accident.
func (p page) PresetDuration() string {
	const day = 24*time.Hour + time.Second // p.Time is rounded down
	if o := p.Key.Override; o != nil && (o.Until.IsZero() || o.Until.Sub(p.Time) > day) {
		return p.ChosenDuration
	}
	return cmp.Or(p.ChosenDuration, "24h")
}

func writePage(w http.ResponseWriter, p page) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if p.Problem != nil {
		w.WriteHeader(p.Problem.Status)
	}
	_ = pageTemplate().Execute(w, p) // the client may have left
}

// doubled returns twice a limit, with the same windows. If twice the limit is not valid, it returns l.
func doubled(l ratelimit.Limit) ratelimit.Limit {
	text := strings.TrimPrefix(l.WithBurst(l.Count()).String(), strconv.Itoa(l.Count()))
	twice, _ := ratelimit.ParseLimit(strconv.Itoa(2*l.Count()) + text)
	if twice = twice.WithBurst(2 * l.Burst()); twice.Validate() != nil {
		return l
	}
	return twice
}
