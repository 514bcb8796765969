// Package redistest starts real Redis and Valkey servers for tests.
//
// A test is skipped if the program is not on PATH, or fails if RATELIMIT_NO_SKIP is set.
package redistest

import (
	"context"
	"fmt"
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

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"
)

// The programs that Start can run.
const (
	Redis  = "redis-server"
	Valkey = "valkey-server"
)

func init() { logging.Disable() } // tests bring servers down on purpose

// A Server is a server process on a loopback port. It ends with its test.
type Server struct {
	Addr string

	// Admin is a client for the test's own commands.
	Admin *redis.Client

	tb   testing.TB
	args []string
	cmd  *exec.Cmd
}

// Start runs program with the given lines added to its configuration.
func Start(tb testing.TB, program string, config ...string) *Server {
	tb.Helper()
	return start(tb, program, config)
}

func start(tb testing.TB, program string, config []string, flags ...string) *Server {
	tb.Helper()
	path, err := exec.LookPath(program)
	if err != nil && os.Getenv("RATELIMIT_NO_SKIP") == "" {
		tb.Skipf("%s is not on PATH; scripts/test.sh installs it", program)
	}
	require.NoError(tb, err)

	dir, port := tb.TempDir(), freePort(tb)
	file := filepath.Join(dir, "server.conf")
	lines := append([]string{"bind 127.0.0.1", "port " + port, "dir " + strconv.Quote(dir), "logfile server.log"}, config...)
	if len(flags) == 0 {
		lines = append(lines, `save ""`, "repl-diskless-sync-delay 0")
	}
	require.NoError(tb, os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o600))

	s := &Server{Addr: "127.0.0.1:" + port, tb: tb, args: append([]string{path, file}, flags...)}
	s.Admin = s.Client()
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

func freePort(tb testing.TB) (port string) {
	tb.Helper()
	Await(tb, "a free port", func() bool {
		port = strconv.FormatInt(lowestPort+(firstPort+portsUsed.Add(1))%ports, 10)
		l, err := net.Listen("tcp", "127.0.0.1:"+port)
		return err == nil && l.Close() == nil
	})
	return port
}

// URL returns the server's address as a redis:// URL.
func (s *Server) URL() string { return "redis://" + s.Addr }

// Client returns a new client with default settings. It is closed with the test.
func (s *Server) Client() *redis.Client {
	c := redis.NewClient(&redis.Options{Addr: s.Addr})
	s.tb.Cleanup(func() { _ = c.Close() })
	return c
}

// Do runs a command, which must succeed.
func (s *Server) Do(command ...any) {
	s.tb.Helper()
	require.NoError(s.tb, s.Admin.Do(context.Background(), command...).Err())
}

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
	Await(s.tb, "the server to listen", func() bool {
		conn, err := net.Dial("tcp", s.Addr)
		return err == nil && conn.Close() == nil
	})
}

// Await waits for a real server to bring about a condition.
func Await(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		require.True(tb, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

// StartCluster runs a Cluster of three masters, and returns them with a client
// that has default settings.
func StartCluster(tb testing.TB, program string) ([]*Server, *redis.ClusterClient) {
	tb.Helper()
	const slots = 16384
	var nodes []*Server
	var addrs []string
	for i := range 3 {
		bus := freePort(tb)
		n := Start(tb, program, "cluster-enabled yes", "cluster-port "+bus, "cluster-require-full-coverage no")
		n.Do("cluster", "set-config-epoch", i+1)
		n.Do("cluster", "addslotsrange", i*slots/3, (i+1)*slots/3-1)
		for _, other := range nodes {
			other.Do("cluster", "meet", "127.0.0.1", portOf(n), bus)
		}
		nodes, addrs = append(nodes, n), append(addrs, n.Addr)
	}
	for _, n := range nodes {
		Await(tb, "the cluster to form", func() bool {
			info := n.Admin.ClusterInfo(context.Background()).Val()
			return strings.Contains(info, "cluster_state:ok") && strings.Contains(info, fmt.Sprint("cluster_slots_ok:", slots))
		})
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})
	tb.Cleanup(func() { _ = client.Close() })
	return nodes, client
}

// StartSentinel runs a master, its replica and a Sentinel that is ready to fail
// over, and returns them with a client that has default settings.
func StartSentinel(tb testing.TB, program string) (master, replica *Server, client *redis.Client) {
	tb.Helper()
	ctx := context.Background()
	master = Start(tb, program)
	replica = Start(tb, program, "replicaof 127.0.0.1 "+portOf(master))
	Await(tb, "the replica to be in step", func() bool {
		return strings.Contains(replica.Admin.Info(ctx, "replication").Val(), "master_link_status:up")
	})
	sentinel := start(tb, program, []string{
		"sentinel monitor main 127.0.0.1 " + portOf(master) + " 1",
		"sentinel down-after-milliseconds main 1000",
		"sentinel failover-timeout main 2000",
	}, "--sentinel")
	Await(tb, "the Sentinel to know the replica", func() bool {
		return strings.Contains(fmt.Sprint(sentinel.Admin.Do(ctx, "sentinel", "replicas", "main").Val()), "master-link-status:ok")
	})
	client = redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr}})
	tb.Cleanup(func() { _ = client.Close() })
	return master, replica, client
}

func portOf(s *Server) string { return strings.TrimPrefix(s.Addr, "127.0.0.1:") }
