package ratelimit_test

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// files returns the repository's files that have an extension, by path.
func files(t *testing.T, ext string) map[string]string {
	t.Helper()
	found := map[string]string{}
	require.NoError(t, filepath.WalkDir(".", func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() && len(d.Name()) > 1 && d.Name()[0] == '.' {
			return filepath.SkipDir
		}
		if err == nil && filepath.Ext(path) == ext {
			var text []byte
			text, err = os.ReadFile(path)
			found[path] = strings.ReplaceAll(string(text), "\r\n", "\n")
		}
		return err
	}))
	return found
}

var indentation = regexp.MustCompile(`(?m)^[ \t]+`)

func TestEveryGoSnippetInTheDocsIsCompiled(t *testing.T) {
	var code strings.Builder
	for _, text := range files(t, ".go") {
		code.WriteString("\n" + indentation.ReplaceAllString(text, ""))
	}
	if _, err := os.Stat("compat"); err != nil {
		t.Skip("a module's download leaves out compat/, which has the routers' snippets")
	}
	snippets := 0
	for page, text := range files(t, ".md") {
		for _, m := range regexp.MustCompile("(?s)```go(\n.*?)```").FindAllStringSubmatch(text, -1) {
			snippets++
			if !strings.Contains(code.String(), indentation.ReplaceAllString(m[1], "")) {
				t.Errorf("%s has a snippet that no Go file has:%s", page, m[1])
			}
		}
	}
	assert.Greater(t, snippets, 20)
}

func TestEveryLinkInTheDocsLeadsToAFile(t *testing.T) {
	for page, text := range files(t, ".md") {
		for _, m := range regexp.MustCompile(`\]\(([\w-]*[./][\w./-]*|LICENSE)[#)]`).FindAllStringSubmatch(text, -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(page), m[1]))
			require.NoError(t, err, page)
		}
	}
}

// The tests below are the snippets of docs/testing.md.

func newHandler(opts ...ratelimit.Option) http.Handler {
	return ratelimit.PerIP(ratelimit.PerMinute(2), opts...)(http.NotFoundHandler())
}

func TestTheThirdCallIsRefused(t *testing.T) {
	mock := clock.NewMock()
	h := newHandler(ratelimit.WithClock(mock))
	call := func() *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		return w
	}

	call()
	call()
	w := call()
	assert.Equal(t, http.StatusTooManyRequests, w.Code)
	assert.Equal(t, "30", w.Header().Get("Retry-After"))

	mock.Add(30 * time.Second)
	assert.NotEqual(t, http.StatusTooManyRequests, call().Code)
}

func TestTheSecondJobWaitsAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ratelimit.New()
		job := l.Bucket("jobs", ratelimit.PerHour(1)).For().HoldUpTo(ratelimit.Forever)
		start := time.Now()
		for range 2 {
			_, err := l.Take(t.Context(), job)
			require.NoError(t, err)
		}
		assert.Equal(t, time.Hour, time.Since(start))
	})
}
