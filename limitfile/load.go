package limitfile

import (
	"fmt"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/limitfile/internal/document"
)

// Load applies the file at path to the buckets of l, so declare them first. It is safe
// to call while l is in use, and what a key has used stays used.
//
// If the file is missing, empty or has a mistake anywhere, Load changes nothing and
// returns an error. For a mistake, that gives the line and what to write, and leaves out
// the line's text, which may hold a secret key. For a missing file it wraps [io/fs.ErrNotExist].
//
// Load does not wait for a writer to finish, and YAML that is cut short can be valid. Load notices
// that only if the file stops within a line of the last good one. So replace the file by
// renaming a new one over it, or use JSON.
func Load(l *ratelimit.Limiter, path string) error {
	needLimiter(l)
	text, err := document.Read(path)
	if err == nil {
		err = apply(l, path, text)
	}
	if err != nil {
		return fmt.Errorf("limitfile: %w", err)
	}
	return nil
}

func needLimiter(l *ratelimit.Limiter) {
	if l == nil {
		panic("limitfile: the limiter is nil: pass one from ratelimit.New")
	}
}
