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
	}
})

// ParseLimit reads the text form of a limit, as [Limit.String] writes it:
//
//	100/min
//	50/s burst 100
//	10/30s
//	1000/day fixed window
//	unlimited
//
// Letter case and spaces make no difference, and units may be spelled out. "10,800 per
// minute" and "10/1.5 hours" are read as they look, and so are nginx's "10r/s" and ulule's
// "1000-H". A text that could mean two things is an error, such as "1000/M".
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
	clean := strings.ToLower(strings.Join(strings.Fields(text), " "))
	if clean == "unlimited" {
		return Unlimited, nil
	}
	syntax := limitSyntax()
	m := syntax.whole.FindStringSubmatch(syntax.dashed.ReplaceAllString(clean, "$1/$2"))
	switch {
	case syntax.several.MatchString(clean):
		return Limit{}, fmt.Errorf("limit %q: write one limit at a time, and chain a bucket for each", text)
	case syntax.zero.MatchString(clean):
		return Limit{}, fmt.Errorf(`limit %q: the comma could be a decimal one: write a whole count, as in "1/2s" or "500/s"`, text)
	case syntax.capital.MatchString(text):
		return Limit{}, fmt.Errorf(`limit %q: M could mean a minute or a month: write "min" for a minute`, text)
	case m == nil:
		return Limit{}, fmt.Errorf(`limit %q: write a whole count and a period, as in "100/min", `+
			`"50/s burst 100", "1000/day fixed window" or "unlimited"`, text)
	}
	period, ok := parsePeriod(strings.ReplaceAll(m[2], " ", ""))
	if !ok {
		return Limit{}, fmt.Errorf(`limit %q: %q is not a period of up to 366 days: write ms, s, min, h or day, `+
			`with a number if need be, as in "10/30s"`, text, m[2])
	}
	digits := strings.NewReplacer(",", "", "_", "")
	count, countErr := strconv.Atoi(digits.Replace(m[1]))
	burst, burstErr := strconv.Atoi(digits.Replace(cmp.Or(m[4], m[1])))
	if countErr != nil || burstErr != nil {
		return Limit{}, fmt.Errorf("limit %q: the number is too large: count in a larger unit", text)
	}
	l := Limit{count: count, burst: burst, period: period, window: m[3] != "" || m[5] != ""}
	return l, l.validate()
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
	if l.unlimited {
		return "unlimited"
	}
	text := strconv.Itoa(l.count) + "/" + formatPeriod(l.period)
	if l.burst != l.count {
		text += " burst " + strconv.Itoa(l.burst)
	}
	if l.window {
		text += " fixed window"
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
