package keymap_test

import (
	"maps"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/keymap"
)

func TestAMapHasJustTheKeysThatWereAdded(t *testing.T) {
	for n := range 200 {
		m, want := keymap.New[int](n), map[string]*int{}
		for i := range n {
			want[strconv.Itoa(i)] = new(i)
			m.Add(strconv.Itoa(i), new(i))
		}
		assert.Equal(t, want, maps.Collect(m.All()))
		assert.Nil(t, m.Get(strconv.Itoa(n)))
	}
}
