package compat

import (
	"bufio"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const broadcast = `{"included_segments":["All"],"contents":{"en":"Sale"}}`

// spentPushAPI starts the push example, uses up the audience of broadcast with
// demo-key-1, and returns the URL for sends. The next has about 6 s to wait.
func spentPushAPI(t *testing.T) string {
	t.Helper()
	binary, addr := filepath.Join(t.TempDir(), "pushapi.exe"), freeAddr(t) // Windows needs the suffix
	out, err := exec.CommandContext(t.Context(), "go", "-C", "..", "build", "-o", binary, "./examples/pushapi").CombinedOutput()
	require.NoError(t, err, string(out))
	start(t, addr, binary, "-addr", addr)

	url := "http://" + addr + "/api/v1/notifications"
	for range 10 {
		req, err := http.NewRequestWithContext(deadline(t), http.MethodPost, url, strings.NewReader(broadcast))
		require.NoError(t, err)
		req.Header = bearer("demo-key-1")
		res, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		require.NoError(t, res.Body.Close())
		require.Equal(t, http.StatusCreated, res.StatusCode)
	}
	return url
}

// A retrier sends broadcast with demo-key-2, and returns the answer to each try.
type retrier func(t *testing.T, url string) []*http.Response

func retryableHTTP(t *testing.T, url string) (tries []*http.Response) {
	t.Helper()
	c := retryablehttp.NewClient()
	c.Logger = nil
	c.ResponseLogHook = func(_ retryablehttp.Logger, res *http.Response) { tries = append(tries, res) }
	req, err := retryablehttp.NewRequestWithContext(deadline(t), http.MethodPost, url, []byte(broadcast))
	require.NoError(t, err)
	req.Header = bearer("demo-key-2")
	res, err := c.Do(req)
	require.NoError(t, err)
	require.NoError(t, res.Body.Close())
	return tries
}

func curlRetry(t *testing.T, url string) (tries []*http.Response) {
	t.Helper()
	heads := run(t, "curl", "-q", "--retry", "4", "--noproxy", "*", "--dump-header", "-", "--output", filepath.Join(t.TempDir(), "body"),
		"--header", "Authorization: Bearer demo-key-2", "--data", broadcast, url)
	for head := range strings.SplitSeq(strings.TrimSpace(heads), "\r\n\r\n") {
		res, err := http.ReadResponse(bufio.NewReader(strings.NewReader(head+"\r\n\r\n")), nil)
		require.NoError(t, err, head)
		tries = append(tries, res)
	}
	return tries
}

// assertObeys runs in real time. Left to itself, either client would try again
// after 1 s, and be refused a second time.
func assertObeys(t *testing.T, send retrier) {
	t.Helper()
	url := spentPushAPI(t)

	began := time.Now()
	tries := send(t, url)
	took := time.Since(began)

	require.Len(t, tries, 2)
	assert.Equal(t, http.StatusTooManyRequests, tries[0].StatusCode)
	assert.Equal(t, http.StatusCreated, tries[1].StatusCode)
	told := time.Duration(parseInteger(t, tries[0].Header, "Retry-After")) * time.Second
	assert.Greater(t, told, time.Second)
	assert.GreaterOrEqual(t, took, told)
	t.Logf("told to wait %v, and took %v", told, took)
}

func TestRetryableHTTPWaitsWhatItIsToldAndThenPasses(t *testing.T) {
	t.Parallel()
	assertObeys(t, retryableHTTP)
}

func TestCurlWaitsWhatItIsToldAndThenPasses(t *testing.T) {
	t.Parallel()
	program(t, "curl")
	assertObeys(t, curlRetry)
}
