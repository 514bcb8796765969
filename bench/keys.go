package main

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
)

// addresses returns n distinct IPv4 addresses in random order. Their bytes lie in
// that order, as a request's key is in the cache when it is limited.
func addresses(n int) []string {
	var all []byte
	for i := range uint32(n) {
		a := (i + 1) * 2_654_435_761
		all = append(netip.AddrFrom4([4]byte{byte(a >> 24), byte(a >> 16), byte(a >> 8), byte(a)}).AppendTo(all), ' ')
	}
	return strings.Fields(string(all))
}

// introduce makes a first call for each key, with a copy of it and in another
// order, so that nothing stored lies in the order in which it is then used.
func introduce(take func(string) bool, keys []string) {
	keys = slices.Clone(keys)
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	for _, key := range keys {
		take(strings.Clone(key))
	}
}

// cycle returns the op that takes each key in turn, and expects want.
func cycle(take func(string) bool, keys []string, want bool) op {
	if len(keys) == 1 {
		key := keys[0]
		return func(int) bool { return take(key) == want }
	}
	n := uint32(len(keys))
	return func(i int) bool { return take(keys[uint32(i)%n]) == want }
}
