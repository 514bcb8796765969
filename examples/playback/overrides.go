package main

import (
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"reflect"
	"time"

	"github.com/ratelimit/ratelimit"
)

// overrides are limits by counter, and then by organisation.
type overrides map[string]map[string]ratelimit.Limit

// An overridesFile keeps the counters' overrides in step with a file.
type overridesFile struct {
	path     string
	counters map[string]*ratelimit.Bucket
	log      *slog.Logger

	applied overrides // nil until the file has been good
	fault   string    // why the last load failed, so that it is logged once
}

// watch loads the file at each tick.
func (f *overridesFile) watch(ticks <-chan time.Time) {
	for range ticks {
		f.load()
	}
}

// load applies the file. If that is broken, the last good limits stay.
func (f *overridesFile) load() {
	next, err := readOverrides(f.path)
	if err == nil {
		err = f.apply(next)
	}
	if err == nil {
		if f.fault != "" || !reflect.DeepEqual(next, f.applied) {
			f.log.Info("the overrides are applied", "file", f.path, "limits", next)
		}
		f.applied, f.fault = next, ""
		return
	}
	switch {
	case err.Error() == f.fault:
	case f.applied == nil && errors.Is(err, fs.ErrNotExist):
		f.log.Info("there is no overrides file yet, so the standard limits apply", "file", f.path)
	default:
		f.log.Error("the overrides file is broken, so the limits stay as they were", "file", f.path, "error", err)
	}
	f.fault = err.Error()
}

// apply sets every counter's overrides. Reading has checked them all, so it does
// not stop halfway. Setting the same ones again gives no key a token.
func (f *overridesFile) apply(o overrides) error {
	for name, counter := range f.counters {
		if err := counter.SetOverrides(o[name]); err != nil {
			return err
		}
	}
	return nil
}

const maxOverridesBytes = 1 << 20

func readOverrides(path string) (overrides, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxOverridesBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxOverridesBytes {
		return nil, errors.New("it is larger than 1 MiB")
	}
	return parseOverrides(text)
}
