package link

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"slices"
	"sync"

	"github.com/ratelimit/ratelimit/internal/key"
)

// Names makes store keys. Each has the store's prefix, the format's version, a group in braces, an
// owner whose first character shows its kind, and the hash of the user's key:
//
//	ratelimit:v1:{87e5}:play:5ca2bc5f8250f26e3517a2e0ec80d0e3
type Names struct {
	start string     // up to the group
	macs  *sync.Pool // of hash.Hash; nil without a secret
}

const groupSize = 4

func newNames(prefix string, secret []byte) Names {
	n := Names{start: prefix + "v1:{"}
	if len(secret) > 0 {
		secret = slices.Clone(secret)
		n.macs = &sync.Pool{New: func() any { return hmac.New(sha256.New, secret) }}
	}
	return n
}

// A Digest stands for a user's key in a store. Keys with the same first part have the same group.
type Digest struct {
	group [groupSize / 2]byte
	whole [16]byte
}

// Digest returns the digest of k.
func (n *Names) Digest(k key.Key) Digest {
	whole := n.Sum("", k)
	first := whole
	if k.Rest != "" {
		first = n.Sum("", key.Key{First: k.First})
	}
	return Digest{[2]byte(first[:]), [16]byte(whole[:])}
}

// Sum returns the hash of label followed by k. It is an HMAC if the store has a secret.
func (n *Names) Sum(label string, k key.Key) [sha256.Size]byte {
	if n.macs == nil {
		return sha256.Sum256(k.Append(append(make([]byte, 0, 128), label...)))
	}
	mac := n.macs.Get().(hash.Hash)
	defer n.macs.Put(mac)
	mac.Reset()
	b := k.Append(append(make([]byte, 0, 64), label...))
	mac.Write(b)
	return [sha256.Size]byte(mac.Sum(b[:0]))
}

// Name returns the name under which owner keeps the key with this digest.
func (n *Names) Name(owner string, d Digest) string {
	b := hex.AppendEncode(append(make([]byte, 0, 160), n.start...), d.group[:])
	b = append(append(append(b, '}'), owner...), ':')
	return string(hex.AppendEncode(b, d.whole[:]))
}

// Group returns the group of a name.
func (n *Names) Group(name string) string { return name[len(n.start):][:groupSize] }

// inGroup returns the name of one of the link's own keys.
func (n *Names) inGroup(group, owner string) string { return n.start + group + "}" + owner }
