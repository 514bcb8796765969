package limitfile_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/limitfile"
)

// A program is a limiter with its buckets, the path of its file and its log.
type program struct {
	t                       *testing.T
	limiter                 *ratelimit.Limiter
	catalog, playback, open *ratelimit.Bucket
	path                    string
	log                     logBuffer
}

// A logBuffer is a log that a test can read while the watcher runs.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

// take returns what was logged since the last call.
func (b *logBuffer) take() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.text.Reset()
	return b.text.String()
}

func newProgram(t *testing.T) *program {
	t.Helper()
	p := &program{t: t, path: filepath.Join(t.TempDir(), "limits.yaml")}
	p.limiter = ratelimit.New(ratelimit.WithLogger(slog.New(slog.NewTextHandler(&p.log, nil))))
	p.catalog = p.limiter.Bucket("catalog", ratelimit.PerMinute(1))
	p.playback = p.limiter.Bucket("playback", ratelimit.PerMinute(2))
	p.open = p.limiter.Bucket("open", ratelimit.Unlimited)
	return p
}

func (p *program) write(text string) {
	p.t.Helper()
	require.NoError(p.t, os.WriteFile(p.path, []byte(text), 0o600))
}

func (p *program) load(text string) error {
	p.t.Helper()
	p.write(text)
	return limitfile.Load(p.limiter, p.path)
}

// limits returns the limits of catalog and playback, and of acme in playback.
func (p *program) limits() string {
	return p.catalog.BaseLimit().String() + ", " + p.playback.BaseLimit().String() + ", " + p.playback.Limit("acme").String()
}
