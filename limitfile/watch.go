package limitfile

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/limitfile/internal/document"
)

const (
	readInterval = time.Second

	// steadyReadings is how many readings in a row must agree before the writer is taken to have finished.
	steadyReadings = 3
)

// Watch keeps the buckets of l in step with the file at path, and returns when ctx ends.
// The limits then stay as they are. Call [Load] first, so that the program starts with
// the file's limits, and then run Watch in a goroutine.
//
// Watch reads the file every second, so it follows one that is replaced or is behind a
// symbolic link. It applies a change once the file has stayed the same for two seconds,
// so as to pass over one that is still being written.
//
// A file that Load would refuse changes nothing. Each change is logged once, applied or
// not, through the limiter's logger.
func Watch(ctx context.Context, l *ratelimit.Limiter, path string) {
	needLimiter(l)
	ticker := time.NewTicker(readInterval)
	defer ticker.Stop()

	var last reading
	var handled *reading
	for agreeing := 0; ctx.Err() == nil; {
		if now := read(path); now.equal(last) {
			agreeing++
		} else {
			last, agreeing = now, 1
		}
		if agreeing == steadyReadings && (handled == nil || !handled.equal(last)) {
			handled = new(last)
			applyAndLog(l, path, last)
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

// A reading is the text of the file at one moment, or why it could not be read. Watch compares
// texts because a file can change and keep its size and its time.
type reading struct {
	text string
	err  error
}

func read(path string) reading {
	text, err := document.Read(path)
	return reading{text, err}
}

func (r reading) equal(other reading) bool {
	if r.err != nil && other.err != nil {
		return r.err.Error() == other.err.Error()
	}
	return r == other
}

func applyAndLog(l *ratelimit.Limiter, path string, r reading) {
	err := r.err
	if err == nil {
		err = apply(l, path, r.text)
	}
	switch {
	case err == nil:
		l.Logger().Info("limitfile: the file is applied", "file", path)
	case errors.Is(err, fs.ErrNotExist):
		l.Logger().Warn("limitfile: the file is missing, so the limits stay as they are", "file", path)
	default:
		l.Logger().Error("limitfile: the file cannot be applied, so the limits stay as they are", "file", path, "error", err)
	}
}
