// Package decimal gives each JSON number one spelling, so that equal numbers compare equal as text.
package decimal

import (
	"strconv"
	"strings"
)

// maxZeros bounds how far an exponent is written out, so that the result is
// never much longer than the input.
const maxZeros = 20

// Canonical returns the same text for all spellings of a valid JSON number,
// without rounding. A whole number that fits an int64 comes back as plain
// digits: 60.0 and 6e1 are "60". A number whose exponent overflows an int32
// comes back as it was written.
func Canonical(number string) string {
	mantissa, exponent := number, "0"
	if i := strings.IndexAny(number, "eE"); i >= 0 {
		mantissa, exponent = number[:i], number[i+1:]
	}
	sign := ""
	if mantissa[0] == '-' {
		sign, mantissa = "-", mantissa[1:]
	}
	whole, fraction, _ := strings.Cut(mantissa, ".")
	padded := strings.TrimLeft(whole+fraction, "0")
	digits := strings.TrimRight(padded, "0")
	if digits == "" {
		return "0"
	}
	zeros, err := strconv.ParseInt(exponent, 10, 32)
	if err != nil {
		return number
	}
	zeros += int64(len(padded) - len(digits) - len(fraction))
	if zeros < 0 || zeros > maxZeros {
		return sign + digits + "e" + strconv.FormatInt(zeros, 10)
	}
	return sign + digits + strings.Repeat("0", int(zeros))
}
