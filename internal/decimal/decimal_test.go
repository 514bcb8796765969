package decimal_test

import (
	"math/big"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit/internal/decimal"
)

func TestSpellingsOfOneNumberAgree(t *testing.T) {
	for want, spellings := range map[string][]string{
		"0":                {"0", "-0", "0.000", "0e99999999999999999999"},
		"60":               {"60", "60.0", "6e1", "6E+01", "600e-1", "0.06e3"},
		"-15e-1":           {"-1.5", "-1.50", "-0.15e1"},
		"9007199254740993": {"9007199254740993", "9007199254740993.0"},
		"1e999999999":      {"1e999999999", "10e999999998"},
		"1e99999999999":    {"1e99999999999"},
	} {
		for _, number := range spellings {
			assert.Equal(t, want, decimal.Canonical(number), number)
		}
	}
}

func TestTheValueIsKeptExactly(t *testing.T) {
	numbers := rapid.StringMatching(`-?(0|[1-9][0-9]{0,25})(\.[0-9]{1,25})?([eE][-+]?[0-9]{1,2})?`)
	for seed := range 2000 {
		number := numbers.Example(seed)
		want, _ := new(big.Rat).SetString(number)
		got, ok := new(big.Rat).SetString(decimal.Canonical(number))
		require.True(t, ok, number)
		require.Zero(t, want.Cmp(got), number)
	}
}
