package servertest

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/pgserver"
)

// A Postgres is a PostgreSQL server on a loopback port. It ends with its test.
type Postgres struct {
	*pgserver.Server
	Addr string

	tb testing.TB
}

// StartPostgres runs a new, empty server with default settings.
func StartPostgres(tb testing.TB) *Postgres {
	tb.Helper()
	need(tb, "initdb", "scripts/test.sh")
	port := FreePort(tb)
	s, err := pgserver.New(port)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, s.Close()) })
	return &Postgres{s, "127.0.0.1:" + port, tb}
}

// URL returns the superuser's URL for the database postgres.
func (p *Postgres) URL() string { return pgserver.URL(p.Addr, "postgres") }

// Relay returns a relay to p that adds latency to each round trip.
func (p *Postgres) Relay(latency time.Duration) *Relay { return newRelay(p.tb, p.Addr, latency, false) }

// StartPgBouncer runs a PgBouncer before p, in transaction mode with three server connections, and returns its address.
func (p *Postgres) StartPgBouncer() (addr string) {
	p.tb.Helper()
	need(p.tb, "pgbouncer", "scripts/compat.sh")
	dir, err := pgserver.TempDir()
	require.NoError(p.tb, err)
	_, target, _ := net.SplitHostPort(p.Addr)
	port := FreePort(p.tb)
	config := fmt.Sprintf(`[databases]
* = host=127.0.0.1 port=%s user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
ignore_startup_parameters = extra_float_digits
`, target, port)
	require.NoError(p.tb, os.WriteFile(filepath.Join(dir, "pgbouncer.ini"), []byte(config), 0o644))
	cmd := pgserver.Command(dir, "pgbouncer", "pgbouncer.ini")
	require.NoError(p.tb, cmd.Start())
	p.tb.Cleanup(func() { _, _, _ = cmd.Process.Kill(), cmd.Wait(), os.RemoveAll(dir) })
	addr = "127.0.0.1:" + port
	Await(p.tb, "PgBouncer to listen", func() bool { return listens(addr) })
	return addr
}

// need skips the test unless a program is on PATH.
func need(tb testing.TB, program, installer string) {
	tb.Helper()
	if _, err := exec.LookPath(program); err != nil {
		tb.Skipf("%s is not on PATH; %s installs it", program, installer)
	}
}
