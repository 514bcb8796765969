package reuse

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"fmt"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/internal/key"
	"github.com/ratelimit/ratelimit/internal/link"
)

// This file is what a cache keeps in a store. docs/internals/stored-format.md lays it out.

// The stored values start with these.
const (
	claimPrefix  = "claim "
	sealedPrefix = "sealed "
	recordPrefix = "value "
)

// A record is an issued value, as JSON.
type record struct {
	json    []byte
	expires time.Time
}

func (r record) text() []byte {
	return fmt.Appendf(nil, "%s%d.%09d %s", recordPrefix, r.expires.Unix(), r.expires.Nanosecond(), r.json)
}

func parseRecord(text []byte) (_ record, ok bool) {
	text, ok = bytes.CutPrefix(text, []byte(recordPrefix))
	expires, value, _ := bytes.Cut(text, []byte(" "))
	whole, fraction, _ := bytes.Cut(expires, []byte("."))
	seconds, secondsErr := strconv.ParseInt(string(whole), 10, 64)
	nanos, nanosErr := strconv.ParseInt(string(fraction), 10, 64)
	return record{bytes.Clone(value), time.Unix(seconds, nanos)}, ok && secondsErr == nil && nanosErr == nil
}

// A seal encrypts the record of one key, so that only someone who knows that key can read it.
type seal struct {
	aead cipher.AEAD
	name []byte // under which the record is stored, and to which it is bound
}

// sealLabel sets the hash for a seal apart from that in a name. No encoded key starts with it.
const sealLabel = "\x80\x00seal"

func newSeal(names *link.Names, name string, k key.Key) seal {
	secret := names.Sum(sealLabel, k)
	block, _ := aes.NewCipher(secret[:])           // which fails only for a key of another length
	aead, _ := cipher.NewGCMWithRandomNonce(block) // and this for another cipher
	return seal{aead, []byte(name)}
}

func (s seal) encrypt(r record) []byte {
	return s.aead.Seal([]byte(sealedPrefix), nil, r.text(), s.name)
}

func (s seal) decrypt(value []byte) (_ record, ok bool) {
	if value, ok = bytes.CutPrefix(value, []byte(sealedPrefix)); !ok {
		return record{}, false
	}
	text, _ := s.aead.Open(nil, nil, value, s.name) // none if it has been tampered with
	return parseRecord(text)
}
