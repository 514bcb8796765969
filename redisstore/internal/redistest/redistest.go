// Package redistest gives tests real Redis and Valkey servers, with clients: alone, as a
// Cluster, or behind Sentinel.
package redistest

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/servertest"
)

func init() { logging.Disable() } // tests bring servers down on purpose

// A Server is a server process and a client for the test's own commands.
type Server struct {
	*servertest.Server
	Admin *redis.Client

	tb testing.TB
}

// Start runs program with the given lines added to its configuration.
func Start(tb testing.TB, program string, config ...string) *Server {
	tb.Helper()
	return start(tb, program, config)
}

func start(tb testing.TB, program string, config []string, flags ...string) *Server {
	tb.Helper()
	s := &Server{Server: servertest.Start(tb, program, config, flags...), tb: tb}
	s.Admin = s.Client()
	return s
}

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

// StartCluster runs a Cluster of three masters, and returns them with a client
// that has default settings.
func StartCluster(tb testing.TB, program string, config ...string) ([]*Server, *redis.ClusterClient) {
	tb.Helper()
	const slots = 16384
	var nodes []*Server
	var addrs []string
	for i := range 3 {
		bus := servertest.FreePort(tb)
		n := start(tb, program, append([]string{"cluster-enabled yes", "cluster-port " + bus, "cluster-require-full-coverage no"}, config...))
		n.Do("cluster", "set-config-epoch", i+1)
		n.Do("cluster", "addslotsrange", i*slots/3, (i+1)*slots/3-1)
		for _, other := range nodes {
			other.Do("cluster", "meet", "127.0.0.1", portOf(n), bus)
		}
		nodes, addrs = append(nodes, n), append(addrs, n.Addr)
	}
	for _, n := range nodes {
		servertest.Await(tb, "the cluster to form", func() bool {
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
	servertest.Await(tb, "the replica to be in step", func() bool {
		return strings.Contains(replica.Admin.Info(ctx, "replication").Val(), "master_link_status:up")
	})
	sentinel := start(tb, program, []string{
		"sentinel monitor main 127.0.0.1 " + portOf(master) + " 1",
		"sentinel down-after-milliseconds main 1000",
		"sentinel failover-timeout main 2000",
	}, "--sentinel")
	servertest.Await(tb, "the Sentinel to know the replica", func() bool {
		return strings.Contains(fmt.Sprint(sentinel.Admin.Do(ctx, "sentinel", "replicas", "main").Val()), "master-link-status:ok")
	})
	client = redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr}})
	tb.Cleanup(func() { _ = client.Close() })
	return master, replica, client
}

func portOf(s *Server) string { return strings.TrimPrefix(s.Addr, "127.0.0.1:") }
