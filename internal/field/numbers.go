package field

import (
	"strconv"
	"sync/atomic"
)

// Figures formats three numbers for the headers: the remaining tokens, the seconds until the reset,
// and the reset as a Unix time. For most limits it does not allocate, and otherwise it allocates
// once.
func Figures(remaining, reset, unix int64) (string, string, string) {
	if uint64(remaining) < uint64(len(smallNumbers)) && uint64(reset) < uint64(len(nearTimes)) {
		return kept(&smallNumbers[remaining], remaining), kept(&smallNumbers[reset], reset),
			kept(&nearTimes[uint64(unix)%uint64(len(nearTimes))], unix)
	}
	text := strconv.AppendInt(make([]byte, 0, 64), remaining, 10)
	i := len(text)
	text = strconv.AppendInt(text, reset, 10)
	j := len(text)
	all := string(strconv.AppendInt(text, unix, 10))
	return all[:i], all[i:j], all[j:]
}

// These cache the texts of the numbers that most responses have.
var (
	smallNumbers [10_001]atomic.Pointer[number]
	nearTimes    [128]atomic.Pointer[number] // the Unix times of the next two minutes
)

type number struct {
	value int64
	text  string
}

// kept returns the text of value, using slot as a cache.
func kept(slot *atomic.Pointer[number], value int64) string {
	n := slot.Load()
	if n == nil || n.value != value {
		n = &number{value, itoa(value)}
		slot.Store(n)
	}
	return n.text
}
