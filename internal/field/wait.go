package field

import (
	"net/http"
	"strconv"
	"strings"
	"time"
)

// LongestWait stands for any longer wait, and leaves room to add to it.
const LongestWait = 100 * 365 * 24 * time.Hour

// Duration returns a number of seconds as a duration of at most [LongestWait].
// [Absent] stays Absent.
func Duration(seconds int64) time.Duration {
	if seconds == Absent {
		return Absent
	}
	return time.Duration(min(seconds, int64(LongestWait/time.Second))) * time.Second
}

// ReadRetryAfter returns the longest wait that Retry-After states, or 0.
func ReadRetryAfter(h http.Header, now time.Time) time.Duration {
	var wait time.Duration
	for _, value := range h[RetryAfter] {
		value = strings.TrimSpace(value)
		if seconds, nanos, ok := readDecimal(value); ok {
			wait = max(wait, min(Duration(seconds)+time.Duration(nanos), LongestWait))
		} else if date, ok := readDate(value); ok {
			wait = max(wait, until(date, h, now))
		}
	}
	return wait
}

// SetRetryAfter sets Retry-After to wait, or removes it if wait is 0.
func SetRetryAfter(h http.Header, wait time.Duration) { SetRetryAfterIn(h, wait, make([]string, 1)) }

// SetRetryAfterIn is SetRetryAfter without the allocation. It stores the header's value in room, a
// slice of one.
func SetRetryAfterIn(h http.Header, wait time.Duration, room []string) {
	if wait > 0 {
		room[0], h[RetryAfter] = itoa(Seconds(wait)), room
	} else {
		delete(h, RetryAfter)
	}
}

// The size of a reset shows its unit. Each of these thresholds is a Unix time in 1973. No real
// reset is misread: 1e8 seconds is a wait of over three years, and 1e11 Unix seconds is thousands
// of years away.
const (
	leastUnixSeconds = 1e8
	leastUnixMillis  = 1e11
)

// readReset returns the time until a reset that is given in seconds, as a Unix time in
// seconds or milliseconds, or as a date. It is [Absent] for any other value. truncated
// reports that the value is a time of day with no fraction of a second.
func readReset(value string, h http.Header, now time.Time) (_ time.Duration, truncated bool) {
	value = strings.TrimSpace(value)
	n, nanos, ok := readDecimal(value)
	switch {
	case ok && n < leastUnixSeconds:
		return Duration(n) + time.Duration(nanos), false
	case ok && n < leastUnixMillis:
		return until(time.Unix(n, nanos), h, now), !strings.Contains(value, ".")
	case ok:
		return until(time.UnixMilli(min(n, MaxInteger)), h, now), false
	case value == "":
		return Absent, false
	}
	if date, ok := readDate(value); ok {
		return until(date, h, now), true
	}
	return Absent, false
}

// readDate reads an HTTP date, or one of the two forms that servers send in its place.
func readDate(value string) (time.Time, bool) {
	date, err := http.ParseTime(strings.Replace(value, " UTC", " GMT", 1))
	if err != nil {
		date, err = time.Parse(time.RFC3339, value)
	}
	return date, err == nil
}

// until returns how long it is until t, a time on the clock of the server that sent h. The Date
// header gives that clock only to the second, so until uses our own clock as long as the two agree.
func until(t time.Time, h http.Header, now time.Time) time.Duration {
	if date := h["Date"]; len(date) > 0 {
		sent, err := http.ParseTime(date[0])
		if err == nil && now.Sub(sent.Add(time.Second/2)).Abs() > time.Second {
			now = sent
		}
	}
	return min(max(t.Sub(now), 0), LongestWait)
}

// readDecimal returns the whole part of a number and the billionths after its point.
func readDecimal(s string) (whole, billionths int64, ok bool) {
	digits, fraction, ok := cutDecimal(s)
	if !ok {
		return 0, 0, false
	}
	whole, _ = strconv.ParseInt(digits, 10, 64) // the largest int64 if out of range
	if fraction != "" {
		billionths, _ = strconv.ParseInt((fraction + "00000000")[:9], 10, 64)
	}
	return whole, billionths, true
}
