// Package servertest runs real Redis, Valkey and PostgreSQL servers for the tests of every module.
// It needs no client library.
//
// A test is skipped if the program is not on PATH. scripts/test.sh makes sure that it is.
package servertest

import (
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The programs that Start can run.
const (
	Redis  = "redis-server"
	Valkey = "valkey-server"
)

// A Server is a Redis or Valkey process on a loopback port. It ends with its test.
type Server struct {
	Addr string

	tb   testing.TB
	args []string
	cmd  *exec.Cmd
}

// Start runs program with the given lines added to its configuration, and the given flags.
func Start(tb testing.TB, program string, config []string, flags ...string) *Server {
	tb.Helper()
	need(tb, program, "scripts/test.sh")

	dir, port := tb.TempDir(), FreePort(tb)
	file := filepath.Join(dir, "server.conf")
	lines := append([]string{"bind 127.0.0.1", "port " + port, "dir " + strconv.Quote(dir), "logfile server.log"}, config...)
	if len(flags) == 0 {
		lines = append(lines, `save ""`, "repl-diskless-sync-delay 0")
	}
	require.NoError(tb, os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o600))

	s := &Server{Addr: "127.0.0.1:" + port, tb: tb, args: append([]string{program, file}, flags...)}
	tb.Cleanup(s.Kill)
	s.Restart()
	return s
}

var (
	firstPort = rand.Int64N(ports)
	portsUsed atomic.Int64
)

// Ports come from below the range that the system gives to outgoing connections,
// so that none is taken while its server is down.
const lowestPort, ports = 12_000, 20_000

// FreePort returns a loopback port that nothing listens on.
func FreePort(tb testing.TB) (port string) {
	tb.Helper()
	Await(tb, "a free port", func() bool {
		port = strconv.FormatInt(lowestPort+(firstPort+portsUsed.Add(1))%ports, 10)
		// Listening to find out would not do: a process that another test is starting inherits
		// the listener for a moment, and would be taken for the server.
		return !listens("127.0.0.1:" + port)
	})
	return port
}

func listens(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	return err == nil && conn.Close() == nil
}

// URL returns the server's address as a redis:// URL.
func (s *Server) URL() string { return "redis://" + s.Addr }

// Kill ends the process at once.
func (s *Server) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait()
		s.cmd = nil
	}
}

// Restart starts the server anew on the same port, with no data.
func (s *Server) Restart() {
	s.tb.Helper()
	s.Kill()
	cmd := exec.Command(s.args[0], s.args[1:]...)
	require.NoError(s.tb, cmd.Start())
	s.cmd = cmd
	Await(s.tb, "the server to listen", func() bool { return listens(s.Addr) })
}

// Await waits for a real server to bring about a condition.
func Await(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		require.True(tb, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}
