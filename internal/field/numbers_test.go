package field_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/field"
)

func TestFiguresAreTheSameWhetherOrNotTheyWereKept(t *testing.T) {
	const now = 1_792_310_400
	for _, remaining := range []int64{0, 1, 10_000, 10_001, field.MaxInteger} {
		for _, reset := range []int64{0, 1, 127, 128, 86_400} {
			for _, unix := range []int64{now, now, now + 128, now + 1, 0, -1} {
				a, b, c := field.Figures(remaining, reset, unix)
				assert.Equal(t, fmt.Sprint(remaining, reset, unix), a+" "+b+" "+c)
			}
		}
	}
}
