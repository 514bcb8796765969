package limitfile

import (
	"fmt"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/limitfile/internal/document"
)

// Load applies the file at path to the buckets of l, so declare the buckets first. It is safe to call
// while l is in use. Tokens that a key has already used stay used. Load panics if l is nil.
//
// If the file is missing, is empty or has a mistake anywhere, Load changes nothing and returns an error.
// The error for a missing file wraps [io/fs.ErrNotExist]. The error for a mistake gives the line number
// and says what to write. It does not quote the line, which may contain a secret key.
//
// Load does not wait for another process to finish writing the file, and half-written YAML can be
// valid. Load notices this only if the file stops in the middle of a line that was complete in the last
// file that l loaded. To be safe, replace the file by renaming a new one over it, or use JSON.
func Load(l *ratelimit.Limiter, path string) error {
	panicIfNil(l)
	text, err := document.Read(path)
	if err == nil {
		err = apply(l, path, text)
	}
	if err != nil {
		return fmt.Errorf("limitfile: %w", err)
	}
	return nil
}

func panicIfNil(l *ratelimit.Limiter) {
	if l == nil {
		panic("limitfile: the limiter is nil: pass one from ratelimit.New")
	}
}
