package ratelimit

import (
	"cmp"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/zone"
)

// units are the periods with names. The first name is the one that is printed.
var units = []struct {
	period time.Duration
	names  []string
}{
	{day, []string{"day", "d", "days"}},
	{time.Hour, []string{"h", "hr", "hrs", "hour", "hours"}},
	{time.Minute, []string{"min", "m", "mins", "minute", "minutes"}},
	{time.Second, []string{"s", "sec", "secs", "second", "seconds"}},
	{time.Millisecond, []string{"ms", "millisecond", "milliseconds"}},
}

const maxLimitText = 200

// limitPatterns are the parts of the text form, in lower case and with single spaces.
type limitPatterns struct {
	whole   *regexp.Regexp // count, period, window, burst, window
	dashed  *regexp.Regexp // ulule's form, such as 1000-H
	several *regexp.Regexp // a second limit after the first
	zero    *regexp.Regexp // a number such as 0,500
	capital *regexp.Regexp // the unit M, in the text as it was written
	places  *regexp.Regexp // a limit on calls in flight

	// These clauses may stand anywhere after the period, in any letter case.
	sliding, zone, anchor *regexp.Regexp
}

var limitSyntax = sync.OnceValue(func() limitPatterns {
	const (
		number = `(\d{1,3}(?:[,_]\d{3})+|\d+)`
		per    = ` ?(?:r|reqs?|requests?)? ?(?:/|per |a |an ) ?`
		window = `([,; ]+fixed(?:[-_ ]?window)?)?`
	)
	return limitPatterns{
		whole: regexp.MustCompile(`^` + number + per + `([\d.]* ?[a-zµ][\da-zµ.]*)` +
			window + `(?:[,; ]+burst ?[=:]? ?` + number + `)?` + window + `$`),
		dashed:  regexp.MustCompile(`^(\d+) ?- ?([smhd])$`),
		several: regexp.MustCompile(`\d` + per + `.*[a-z].*[,;|& ]\d+` + per + `|\d-[smhd][,;|& ].*\d-[smhd]`),
		zero:    regexp.MustCompile(`(?:^|[^\d,_])0\d*,\d`),
		capital: regexp.MustCompile(`(?i:[^r]/|per|\ban?)[\s\d.]*M\b`),
		places:  regexp.MustCompile(`^` + number + ` ?(?:at[- ]once|in[- ]flight|concurrent)$`),
		sliding: regexp.MustCompile(`(?i)[,; ]+sliding(?:[-_ ]?window)?\b`),
		zone:    regexp.MustCompile(`(?i)[,; ]+in ([a-z][\w/+-]*|[+-][\d:]+)`),
		anchor:  regexp.MustCompile(`(?i)[,; ]+from (\d{4}-[\d-]*(?:[t ]\d+:[\d:.]+ ?(?:z\b|[+-][\d:]+)?)?)`),
	}
})

// ParseLimit reads the text form of a limit, as [Limit.String] writes it:
//
//	100/min
//	50/s burst 100
//	10/30s
//	1000/day fixed window
//	1000/week
//	1000/day in Europe/Berlin
//	1000/month from 2027-01-31T09:30:00-05:00 in America/New_York
//	5/15min sliding window
//	4 at once
//	unlimited
//
// Letter case and extra spaces between words make no difference, and units may be spelled out.
// "10,800 per minute" and "10/1.5 hours" are read as they look, and so are nginx's "10r/s" and
// ulule's "1000-H". An anchor with no offset, such as "2027-01-31 09:30" or a date alone, is in
// the limit's zone. A text that could mean two things is an error, such as "1000/M".
func ParseLimit(text string) (Limit, error) {
	l, err := parseLimit(text)
	if err != nil {
		return Limit{}, fmt.Errorf("ratelimit: %w", err)
	}
	return l, nil
}

func parseLimit(text string) (Limit, error) {
	if len(text) > maxLimitText {
		return Limit{}, fmt.Errorf("limit %.20q…: it is longer than %d bytes", text, maxLimitText)
	}
	syntax, rest := limitSyntax(), strings.Join(strings.Fields(text), " ")
	clause := func(pattern *regexp.Regexp) (value string, found bool) {
		if !strings.ContainsAny(rest, ",; ") { // spares most limits the search
			return "", false
		}
		m := pattern.FindStringSubmatch(rest)
		if m == nil {
			return "", false
		}
		rest = strings.Replace(rest, m[0], "", 1)
		return m[len(m)-1], true
	}
	if strings.EqualFold(rest, "unlimited") {
		return Unlimited, nil
	}
	if m := syntax.places.FindStringSubmatch(strings.ToLower(rest)); m != nil && !syntax.zero.MatchString(rest) {
		places, err := parseCount(text, m[1])
		return AtOnce(places), cmp.Or(err, AtOnce(places).validate())
	}
	_, slides := clause(syntax.sliding)
	zoneText, zoned := clause(syntax.zone)
	anchorText, hasAnchor := clause(syntax.anchor)
	l, err := parseRate(text, rest)
	if err != nil {
		return Limit{}, err
	}
	if zoned {
		id, err := zone.Parse(zoneText)
		if err != nil {
			return Limit{}, fmt.Errorf("limit %q: %w", text, err)
		}
		l = l.in(id)
	}
	if hasAnchor {
		anchor, ok := parseAnchor(anchorText, l.zone().Location())
		if !ok {
			return Limit{}, fmt.Errorf(`limit %q: %q is not a time, or is one that its zone skips: write one such as 2027-01-31T09:30:00Z`, text, anchorText)
		}
		l = l.From(anchor)
	}
	if slides {
		l = l.SlidingWindow()
	}
	return l, l.validate()
}

// parseRate reads rest, which is text with single spaces and without its clauses.
func parseRate(text, rest string) (Limit, error) {
	syntax, clean := limitSyntax(), strings.ToLower(rest)
	m := syntax.whole.FindStringSubmatch(syntax.dashed.ReplaceAllString(clean, "$1/$2"))
	switch {
	case m == nil && syntax.several.MatchString(clean):
		return Limit{}, fmt.Errorf("limit %q: write one limit at a time, and chain a bucket for each", text)
	case strings.Contains(clean, ",") && syntax.zero.MatchString(clean):
		return Limit{}, fmt.Errorf(`limit %q: the comma could be a decimal one: write a whole count, as in "1/2s" or "500/s"`, text)
	case clean != rest && syntax.capital.MatchString(rest):
		return Limit{}, fmt.Errorf(`limit %q: M could mean a minute or a month: write "min" or "month"`, text)
	case m == nil:
		return Limit{}, fmt.Errorf(`limit %q: write a whole count and a period, as in "100/min", `+
			`"50/s burst 100", "1000/day fixed window", "1000/month", "5/15min sliding window", "4 at once" or "unlimited"`, text)
	}
	count, countErr := parseCount(text, m[1])
	burst, burstErr := parseCount(text, cmp.Or(m[4], m[1]))
	if err := cmp.Or(countErr, burstErr); err != nil {
		return Limit{}, err
	}
	var l Limit
	switch name := strings.ReplaceAll(m[2], " ", ""); strings.TrimPrefix(name, "1") {
	case "month", "months", "mo":
		l = PerMonth(count)
	case "week", "weeks", "wk", "w":
		l = PerWeek(count)
	default:
		period, ok := parsePeriod(name)
		if !ok {
			return Limit{}, fmt.Errorf(`limit %q: %q is not a period of up to 366 days: write week or month, or else ms, s, min, h or day, `+
				`with a number if need be, as in "10/30s"`, text, m[2])
		}
		l = Per(count, period)
	}
	if m[3] != "" || m[5] != "" {
		l = l.FixedWindow()
	}
	return l.WithBurst(burst), nil
}

// parseCount reads a number of the given text.
func parseCount(text, number string) (int, error) {
	n, err := strconv.Atoi(strings.ReplaceAll(strings.ReplaceAll(number, ",", ""), "_", ""))
	if err != nil {
		return 0, fmt.Errorf("limit %q: the number is too large: count in a larger unit", text)
	}
	return n, nil
}

// parseAnchor reads a date, with or without a time of day. That is in loc unless it has an offset.
func parseAnchor(text string, loc *time.Location) (time.Time, bool) {
	date, clock, _ := strings.Cut(strings.Replace(strings.ToUpper(text), "T", " ", 1), " ")
	text = date + strings.ReplaceAll(clock, " ", "")
	for _, layout := range [...]string{"15:04:05Z07:00", "15:04Z07:00", "15:04:05Z0700", "15:04:05Z07", "15:04:05", "15:04", ""} {
		if t, err := time.ParseInLocation(time.DateOnly+layout, text, loc); err == nil {
			asWritten, _ := time.Parse(time.DateOnly+layout, text)
			return t, t.Format(time.DateTime) == asWritten.Format(time.DateTime)
		}
	}
	return time.Time{}, false
}

func parsePeriod(text string) (time.Duration, bool) {
	name := strings.TrimLeft(text, "0123456789.")
	for _, u := range units {
		if slices.Contains(u.names, name) {
			n, ok := new(big.Rat).SetString(cmp.Or(strings.TrimSuffix(text, name), "1"))
			if !ok || !n.Mul(n, big.NewRat(int64(u.period), 1)).IsInt() || n.Cmp(big.NewRat(int64(maxPeriod), 1)) > 0 {
				return 0, false
			}
			return time.Duration(n.Num().Int64()), true
		}
	}
	period, err := time.ParseDuration(text)
	return period, err == nil
}

// String returns the text form of l, such as "50/s burst 100".
func (l Limit) String() string {
	text := strconv.Itoa(l.count)
	switch {
	case l.is(unlimited):
		return "unlimited"
	case l.is(inFlight):
		text += " at once"
	case l.is(monthly):
		text += "/month"
	case l.is(calendar) && l.period == week:
		text += "/week"
	default:
		text += "/" + formatPeriod(l.period)
	}
	if l.burst != l.count {
		text += " burst " + strconv.Itoa(l.burst)
	}
	if l.is(fixed) && !l.is(calendar) {
		text += " fixed window"
	}
	if l.is(sliding) {
		text += " sliding window"
	}
	if anchor := l.anchorTime(); l.is(anchored) {
		if _, offset := anchor.Zone(); offset%60 != 0 { // which RFC 3339 cannot write
			anchor = anchor.UTC()
		}
		text += " from " + anchor.Format(time.RFC3339)
	}
	if l.zone() != 0 || l.is(calendar) && !l.is(anchored|monthly) && l.period != week {
		text += " in " + l.zone().String()
	}
	return text
}

func formatPeriod(period time.Duration) string {
	for _, u := range units {
		switch {
		case period == u.period:
			return u.names[0]
		case period > 0 && period%u.period == 0:
			return strconv.FormatInt(int64(period/u.period), 10) + u.names[0]
		}
	}
	return period.String()
}

// MarshalText returns the text form of l, or an error if l is not valid.
func (l Limit) MarshalText() ([]byte, error) {
	if err := l.Validate(); err != nil {
		return nil, err
	}
	return []byte(l.String()), nil
}

// UnmarshalText is [ParseLimit], for [flag.TextVar], JSON and the like. On an
// error l does not change.
func (l *Limit) UnmarshalText(text []byte) error {
	parsed, err := ParseLimit(string(text))
	if err == nil {
		*l = parsed
	}
	return err
}
