package limitfile_test

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/limitfile"
)

// pass lets time go by, and the watcher finish what it does at that moment.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// watching runs test on a program that has loaded goodYAML and has watched it for a while.
func watching(t *testing.T, test func(t *testing.T, p *program)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		p := newProgram(t)
		require.NoError(t, p.load(goodYAML))
		go limitfile.Watch(t.Context(), p.limiter, p.path)
		pass(time.Minute)
		p.log.take()
		test(t, p)
	})
}

func TestAChangeShowsWithinThreeSecondsEvenWithTheSameSizeAndTime(t *testing.T) {
	watching(t, func(t *testing.T, p *program) {
		before, err := os.Stat(p.path)
		require.NoError(t, err)
		p.write(strings.Replace(goodYAML, "30", "31", 1))
		require.NoError(t, os.Chtimes(p.path, before.ModTime(), before.ModTime()))
		pass(3 * time.Second)
		assert.Equal(t, "31/min, 40/min, 50/min", p.limits())
		pass(time.Minute)
		assert.Equal(t, 1, strings.Count(p.log.take(), "the file is applied"))
	})
}

func TestAnEditorMayMoveTheFileAwayAndWriteANewOne(t *testing.T) {
	watching(t, func(t *testing.T, p *program) {
		require.NoError(t, os.Rename(p.path, p.path+"~"))
		pass(time.Second)
		p.write("catalog: 9/min")
		pass(3 * time.Second)
		assert.Equal(t, "9/min, 2/min, 2/min", p.limits())
		assert.NotContains(t, p.log.take(), "missing")
	})
}

func TestAConfigMapsLinkMayBeSwapped(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("symbolic links need a privilege")
	}
	watching(t, func(t *testing.T, p *program) {
		data := filepath.Join(filepath.Dir(p.path), "..data")
		require.NoError(t, os.Remove(p.path))
		require.NoError(t, os.Symlink("..data/limits.yaml", p.path))
		for _, limit := range []string{"8/min", "9/min"} {
			version := t.TempDir()
			require.NoError(t, os.WriteFile(filepath.Join(version, "limits.yaml"), []byte("catalog: "+limit), 0o600))
			require.NoError(t, os.Symlink(version, data+"_tmp"))
			require.NoError(t, os.Rename(data+"_tmp", data))
			pass(3 * time.Second)
			assert.Equal(t, limit+", 2/min, 2/min", p.limits())
		}
	})
}

func TestAFileThatIsStillBeingWrittenIsPassedOver(t *testing.T) {
	watching(t, func(t *testing.T, p *program) {
		text := strings.ReplaceAll(goodYAML, "0/", "1/")
		for end := range len(text) + 1 {
			p.write(text[:end])
			pass(2 * time.Second)
			require.Equal(t, goodLimits, p.limits(), text[:end])
		}
		assert.Empty(t, p.log.take())
		pass(time.Second)
		assert.Equal(t, "31/min, 41/min, 51/min", p.limits())
	})
}

func TestABadFileKeepsTheLimitsAndIsLoggedOnceEachTime(t *testing.T) {
	for logged, spoil := range map[string]func(*program){
		"limits.yaml:1: the file is empty": func(p *program) { p.write("") },
		"limits.yaml:2: no bucket":         func(p *program) { p.write("catalog: 9/min\nSECRET: 9/min") },
		"limits.yaml:3: the file seems":    func(p *program) { p.write("catalog: 9/min\nplayback:\n  limit: 40/m") },
		"the file is missing":              func(p *program) { require.NoError(p.t, os.Remove(p.path)) },
	} {
		watching(t, func(t *testing.T, p *program) {
			for range 2 {
				spoil(p)
				pass(time.Minute)
				assert.Equal(t, goodLimits, p.limits())
				log := p.log.take()
				assert.Equal(t, 1, strings.Count(log, "\n"), log)
				assert.Contains(t, log, logged)
				assert.NotContains(t, log, "SECRET")
				p.write(goodYAML)
				pass(3 * time.Second)
				assert.Equal(t, 1, strings.Count(p.log.take(), "the file is applied"))
			}
		})
	}
}

func TestAFileThatComesBackUnchangedIsNotAppliedAgain(t *testing.T) {
	watching(t, func(t *testing.T, p *program) {
		require.NoError(t, p.catalog.SetLimit(ratelimit.PerMinute(9)))
		p.write("")
		pass(time.Second)
		p.write(goodYAML)
		pass(time.Minute)
		assert.Equal(t, "9/min, 40/min, 50/min", p.limits())
	})
}

func TestWatchWaitsForAFileAndStopsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProgram(t)
		ctx, stop := context.WithCancel(t.Context())
		go limitfile.Watch(ctx, p.limiter, p.path)
		pass(time.Minute)
		p.write(goodYAML)
		pass(3 * time.Second)
		assert.Equal(t, goodLimits, p.limits())

		stop()
		p.write("{}")
		pass(time.Minute)
		assert.Equal(t, goodLimits, p.limits())
	})
}
