package main

import (
	"fmt"
	"html"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
)

type table struct{ strings.Builder }

func newTable(headings ...string) *table {
	t := new(table)
	t.row(headings...)
	t.WriteString("|---" + strings.Repeat("|--:", len(headings)-1) + "|\n")
	return t
}

func (t *table) row(cells ...string) { t.WriteString("| " + strings.Join(cells, " | ") + " |\n") }

func nanoseconds(ns float64) string {
	for _, unit := range []string{"ns", "µs"} {
		if ns < 999.5 {
			return fmt.Sprintf("%.3g %s", ns, unit)
		}
		ns /= 1000
	}
	return fmt.Sprintf("%.3g ms", ns)
}

// waits writes the median and the 99th percentile of a call's time.
func (r result) waits() string {
	return nanoseconds(float64(r.p50)) + ", " + nanoseconds(float64(r.p99))
}

func times(ratio float64) string { return fmt.Sprintf("%.3g×", ratio) }

// perSecond writes a rate to three digits, with commas.
func perSecond(rate float64) string {
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", rate), 64)
	digits := fmt.Sprintf("%.0f", rounded)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits + "/s"
}

func machine() string {
	line := fmt.Sprintf("%d cores, %s/%s, %s", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version())
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo")
	if m := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(cpuinfo); m != nil {
		line = string(m[1]) + ", " + line
	}
	version, _ := exec.Command("redis-server", "--version").Output()
	if m := regexp.MustCompile(`v=(\S+)`).FindSubmatch(version); m != nil {
		line += ", Redis " + string(m[1]) + " on loopback"
	}
	version, _ = exec.Command("postgres", "--version").Output()
	if m := regexp.MustCompile(`\) (\S+)`).FindSubmatch(version); m != nil {
		line += ", PostgreSQL " + string(m[1]) + " likewise"
	}
	return line + ".\n"
}

type bar struct {
	name  string
	ratio float64
}

var bars []bar

// chart adds a ratio to the chart, and returns it as a table shows it.
func chart(name string, ratio float64) string {
	bars = append(bars, bar{strings.ReplaceAll(name, "`", ""), ratio})
	return times(ratio)
}

// svg draws each ratio as a bar from 1×, on a logarithmic scale.
func svg() string {
	const left, top, pitch = 330.0, 56, 24
	x := func(ratio float64) float64 { return left + 54*math.Log2(ratio) }
	bottom := top + pitch*len(bars)
	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 %d" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="22" font-size="15" font-weight="bold">Times as fast as the fastest peer, on one core</text>
<text x="12" y="41" fill="#555">Logarithmic scale. Left of 1× a peer is ahead.</text>
`, bottom+30)
	for ratio := 1.0; ratio <= 256; ratio *= 2 {
		fmt.Fprintf(&b, `<path d="M%.0f %dV%d" stroke="#ddd"/>`, x(ratio), top, bottom)
		fmt.Fprintf(&b, `<text x="%.0f" y="%d" text-anchor="middle" fill="#555">%s</text>`+"\n", x(ratio), bottom+18, times(ratio))
	}
	for i, bar := range bars {
		y, end := top+pitch*i, x(bar.ratio)
		fmt.Fprintf(&b, `<text x="12" y="%d">%s</text><rect x="%.1f" y="%d" width="%.1f" height="14" fill="#2b7bba"/>`,
			y+16, html.EscapeString(bar.name), min(end, left), y+5, math.Abs(end-left))
		fmt.Fprintf(&b, `<text x="%.1f" y="%d">%s</text>`+"\n", max(end, left)+7, y+16, times(bar.ratio))
	}
	return b.String() + "</svg>\n"
}

// publish replaces what page has between <!-- name --> and <!-- end --> with each
// table and, after a whole run, draws the chart beside it.
func publish(page string, tables map[string]string) {
	text := string(must(os.ReadFile(page)))
	for name, table := range tables {
		text = regexp.MustCompile(`(?s)<!-- `+name+` -->\n.*?<!-- end -->`).
			ReplaceAllLiteralString(text, "<!-- "+name+" -->\n"+table+"<!-- end -->")
	}
	ok(os.WriteFile(page, []byte(text), 0o644))
	if len(bars) == len(contests())+len(redisContests) {
		ok(os.WriteFile(strings.TrimSuffix(page, filepath.Ext(page))+".svg", []byte(svg()), 0o644))
	}
}
