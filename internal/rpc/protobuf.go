package rpc

import (
	"encoding/binary"
	"time"
)

// This file encodes four messages by hand, so that the root needs no protobuf library:
//
//	google.rpc.Status        { int32 code = 1; string message = 2; repeated Any details = 3; }
//	google.protobuf.Any      { string type_url = 1; bytes value = 2; }
//	google.rpc.RetryInfo     { Duration retry_delay = 1; }
//	google.protobuf.Duration { int64 seconds = 1; int32 nanos = 2; }

const retryInfoType = "google.rpc.RetryInfo"

// protobuf returns s as a google.rpc.Status.
func (s Status) protobuf() []byte {
	status := appendBytes(appendNumber(nil, 1, s.Code.number), 2, []byte(s.Message))
	if s.Wait <= 0 {
		return status
	}
	detail := appendBytes(nil, 1, []byte("type.googleapis.com/"+retryInfoType))
	return appendBytes(status, 3, appendBytes(detail, 2, retryInfo(s.Wait)))
}

// retryInfo returns a google.rpc.RetryInfo for a wait above 0.
func retryInfo(wait time.Duration) []byte {
	seconds := appendNumber(nil, 1, uint64(wait/time.Second))
	return appendBytes(nil, 1, appendNumber(seconds, 2, uint64(wait%time.Second)))
}

// The wire types, which are the low three bits of a field's tag.
const (
	varint          = 0
	lengthDelimited = 2
)

func appendNumber(b []byte, field byte, n uint64) []byte {
	return binary.AppendUvarint(append(b, field<<3|varint), n)
}

func appendBytes(b []byte, field byte, value []byte) []byte {
	return append(binary.AppendUvarint(append(b, field<<3|lengthDelimited), uint64(len(value))), value...)
}
