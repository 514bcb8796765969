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

	// steadyReadings is how many readings in a row must be equal before Watch applies the file.
	steadyReadings = 3
)

// Watch applies the file at path to the buckets of l each time that the file changes. It returns when
// ctx ends, and the limits then stay as they are. Call [Load] first, so that the program starts with the
// file's limits, and then run Watch in a goroutine. Watch panics if l is nil.
//
// Watch opens the path anew every second, so it notices when the file is replaced or a symbolic link
// changes. It applies a change once the file has stayed the same for two seconds, to avoid applying a
// file that is still being written.
//
// If Load would reject the file, Watch leaves the limits as they are. It logs each change once through
// the limiter's logger, whether or not it could apply the change.
func Watch(ctx context.Context, l *ratelimit.Limiter, path string) {
	panicIfNil(l)
	ticker := time.NewTicker(readInterval)
	defer ticker.Stop()

	var last reading
	var handled *reading // the last reading that was applied or rejected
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
// whole texts, because a file can change and keep its size and modification time.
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
