package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheStatusAndTheMessages(t *testing.T) {
	t.Chdir(t.TempDir())
	for path, text := range map[string]string{
		"good.yaml":  "catalog: 1000/day in Europe/Berlin\nstreams: 4 at once\n",
		"bad.json":   "{\n\"catalog\": 5}",
		"mixed.yaml": "catalog:\n  limit: 5/min\n  overrides:\n    acme: 4 at once\n",
	} {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	}
	for _, c := range []struct {
		args   []string
		status int
		output string
	}{
		{[]string{"good.yaml"}, 0, `^$`},
		{[]string{"-buckets", "streams, catalog", "-buckets", "other", "good.yaml"}, 0, `^$`},
		{[]string{"-buckets", "catalog", "good.yaml"}, 1, `^good.yaml:2: no bucket .* \["catalog"\]\n$`},
		{[]string{"bad.json", "mixed.yaml", "good.yaml"}, 1, `^bad.json:2: .*100/min.*\nmixed.yaml:4: .*family.*\n$`},
		{[]string{"missing.yaml"}, 1, `^open missing.yaml: `},
		{[]string{"-buckets", "", "good.yaml"}, 2, `a name is empty`},
		{nil, 2, `^usage: `},
		{[]string{"-h"}, 0, `^usage: `},
	} {
		var output strings.Builder
		assert.Equal(t, c.status, run(c.args, &output), c.args)
		assert.Regexp(t, c.output, output.String())
	}
}
