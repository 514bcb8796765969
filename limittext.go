package ratelimit

import (
	"cmp"
	"fmt"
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

var limitSyntax = sync.OnceValue(func() *regexp.Regexp {
	const (
		number = `(\d{1,3}(?:[,_]\d{3})+|\d+)`
		window = `([,; ]+fixed(?:[-_ ]?window)?)?`
	)
	return regexp.MustCompile(`^` + number + ` ?(?:/|per |a |an ) ?([\d.]* ?[a-zµ][\da-zµ.]*)` +
		window + `(?:[,; ]+burst ?[=:]? ?` + number + `)?` + window + `$`)
})

// ParseLimit reads the text form of a limit, as [Limit.String] writes it:
//
//	100/min
//	50/s burst 100
//	10/30s
//	1000/day fixed window
//	unlimited
//
// Letter case and spaces make no difference, units may be spelled out, and
// "10,800 per minute" is read as it looks.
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
	m := limitSyntax().FindStringSubmatch(clean)
	if m == nil {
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
	name := strings.TrimLeft(text, "0123456789")
	for _, u := range units {
		if slices.Contains(u.names, name) {
			n, err := strconv.ParseInt(cmp.Or(strings.TrimSuffix(text, name), "1"), 10, 64)
			return time.Duration(n) * u.period, err == nil && n <= int64(maxPeriod/u.period)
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
	if err := l.validate(); err != nil {
		return nil, fmt.Errorf("ratelimit: %w", err)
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
