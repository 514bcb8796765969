// Package demotest drives the examples as their users do.
package demotest

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/servertest"
)

// A Reply is a response that has been read.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// Call makes a request with a bearer key and more headers, as names and values in turn.
// A request that fails has the status 0, and its error as the body.
func Call(client *http.Client, method, url, key, body string, headers ...string) Reply {
	r, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return Reply{Body: err.Error()}
	}
	r.Header.Set("Authorization", "Bearer "+key)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	res, err := client.Do(r)
	if err != nil {
		return Reply{Body: err.Error()}
	}
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	if err != nil {
		return Reply{Body: err.Error()}
	}
	return Reply{res.StatusCode, res.Header, string(text)}
}

// Decode returns the JSON body of r.
func Decode[T any](t *testing.T, r Reply) (body T) {
	t.Helper()
	require.Equal(t, "application/json", r.Header.Get("Content-Type"), r.Body)
	require.NoError(t, json.Unmarshal([]byte(r.Body), &body))
	return body
}

// Build builds the example that is being tested, and returns the program's path.
func Build(t *testing.T) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "example.exe")
	out, err := exec.Command("go", "build", "-o", program, ".").CombinedOutput()
	require.NoError(t, err, "%s", out)
	return program
}

// A Process is a running example. It ends with its test.
type Process struct {
	URL string

	dir   string
	cmd   *exec.Cmd
	lines *bufio.Scanner
}

// Start runs program on a free port, in an empty directory.
func Start(t *testing.T, program string, args ...string) *Process {
	t.Helper()
	output, input, err := os.Pipe()
	require.NoError(t, err)
	p := &Process{dir: t.TempDir(), cmd: exec.Command(program, append(args, "-addr", "127.0.0.1:0")...)}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = p.dir, input, t.Output()
	require.NoError(t, p.cmd.Start())
	require.NoError(t, input.Close())
	t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
		_ = output.Close()
	})
	p.lines = bufio.NewScanner(output)
	require.True(t, p.lines.Scan(), "the example printed nothing")
	_, p.URL, _ = strings.Cut(p.lines.Text(), " is listening on ")
	return p
}

// Paste gives a shell the commands that p printed, up to the line that holds last,
// and returns their output.
func (p *Process) Paste(t *testing.T, last string) string {
	t.Helper()
	for _, tool := range []string{"sh", "curl"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skipf("%s is not on PATH", tool)
		}
	}
	var printed string
	for !strings.Contains(printed, last) && p.lines.Scan() {
		printed += p.lines.Text() + "\n"
	}
	_, commands, _ := strings.Cut(printed, "#")
	shell := exec.Command("sh", "-ec", "#"+commands)
	shell.Dir, shell.Env = p.dir, append(os.Environ(), "no_proxy=127.0.0.1")
	out, err := shell.Output()
	require.NoError(t, err)
	return string(out)
}

// OnEachStore runs test with the flags for a new store of each kind.
func OnEachStore(t *testing.T, name string, test func(t *testing.T, flags []string)) {
	t.Helper()
	for kind, url := range map[string]func(*testing.T) string{
		"Redis":      func(t *testing.T) string { return servertest.Start(t, servertest.Redis, nil).URL() },
		"PostgreSQL": func(t *testing.T) string { return servertest.StartPostgres(t).URL() },
		"SQLite":     func(t *testing.T) string { return "sqlite:" + filepath.Join(t.TempDir(), "limits.db") },
	} {
		t.Run(name+" through "+kind, func(t *testing.T) { test(t, []string{"-store", url(t), "-store-timeout", "10s"}) })
	}
}
