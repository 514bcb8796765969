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

// This file encodes what a cache keeps in a store. The format is in docs/internals/stored-format.md.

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

// A seal encrypts and decrypts the record of one Key, so that only someone who knows that Key can read it.
type seal struct {
	aead cipher.AEAD
	name []byte // the record's name in the store; it cannot be decrypted under another name
}

// sealLabel is hashed before the Key to derive the encryption key. No encoded Key starts with it, so the
// encryption key differs from the hash in the stored name.
const sealLabel = "\x80\x00seal"

func newSeal(names *link.Names, name string, k key.Key) seal {
	secret := names.Sum(sealLabel, k)
	block, _ := aes.NewCipher(secret[:])           // fails only if the key has the wrong length
	aead, _ := cipher.NewGCMWithRandomNonce(block) // fails only if the cipher is not AES
	return seal{aead, []byte(name)}
}

func (s seal) encrypt(r record) []byte {
	return s.aead.Seal([]byte(sealedPrefix), nil, r.text(), s.name)
}

func (s seal) decrypt(value []byte) (_ record, ok bool) {
	if value, ok = bytes.CutPrefix(value, []byte(sealedPrefix)); !ok {
		return record{}, false
	}
	text, _ := s.aead.Open(nil, nil, value, s.name) // nil if the value has been tampered with
	return parseRecord(text)
}
