package ratelimit_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
		t.Skip("a module's download leaves out the other modules, which have most of the snippets")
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

var (
	notInAnchors = regexp.MustCompile(`[^\w -]`)
	fenced       = regexp.MustCompile("(?s)```.*?```")
)

// anchors returns what may follow the # in a link to a page.
func anchors(page string) (all []string) {
	for _, m := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		all = append(all, strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return all
}

func TestEveryLinkInTheDocsLeadsToAFileOrAHeading(t *testing.T) {
	if _, err := os.Stat("examples"); err != nil {
		t.Skip("a module's download leaves out the other modules, which the docs link to")
	}
	pages := files(t, ".md")
	for page, text := range pages {
		for _, m := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(fenced.ReplaceAllString(text, ""), -1) {
			target := page
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			if _, err := os.Stat(target); err != nil || m[2] != "" && !slices.Contains(anchors(pages[target]), m[2]) {
				t.Errorf("%s has a link that leads nowhere: %s", page, m[0])
			}
		}
	}
}
