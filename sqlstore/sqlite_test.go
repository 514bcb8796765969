package sqlstore_test

import (
	"bufio"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/sqlstore"
	"github.com/ratelimit/ratelimit/storetest"
)

const (
	fileVariable = "SQLSTORE_TEST_FILE"
	childCallers = 8
)

// child is what a process that a test starts does. It draws from one key as fast as it can,
// and prints a line for each call that is admitted. It exits with 1 if the store ever fails.
func child(path string) {
	db, _ := sql.Open("sqlite", path)
	b := ratelimit.New(ratelimit.WithStore(sqlstore.SQLite(db, hasty)), ratelimit.WithFailClosed()).Bucket("b", slowly(1e9))
	var wg sync.WaitGroup
	for range childCallers {
		wg.Go(func() {
			for b.Allow("k") {
				fmt.Println("admitted")
			}
			os.Exit(1)
		})
	}
	wg.Wait()
}

// startChild returns a process on the file of at, and its lines.
func startChild(t *testing.T, at target) (*exec.Cmd, *bufio.Scanner) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), fileVariable+"="+at.source)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	return cmd, bufio.NewScanner(out)
}

func TestEveryAdmittedCallOutlastsAKill(t *testing.T) {
	at := newFile(t)
	for _, killAt := range []int{1, 200, 555} {
		before := newServer(t, at.store(t, patient), 1e9).used()
		cmd, lines := startChild(t, at)
		admitted := 0
		for lines.Scan() {
			if admitted++; admitted == killAt {
				require.NoError(t, cmd.Process.Kill())
			}
		}
		require.EqualError(t, cmd.Wait(), "signal: killed")
		counted := newServer(t, at.store(t, patient), 1e9).used() - before
		assert.GreaterOrEqual(t, counted, admitted)
		assert.LessOrEqual(t, counted, admitted+childCallers, "only the calls that were under way may count as well")
	}
}

func TestAProcessGetsItsTurnsOnAFileThatAnotherKeepsBusy(t *testing.T) {
	at := newFile(t)
	cmd, lines := startChild(t, at)
	require.True(t, lines.Scan())
	theirs := 1
	var wg sync.WaitGroup
	wg.Go(func() {
		for lines.Scan() {
			theirs++
		}
	})

	at.source += "?_pragma=busy_timeout(5000)" // as another driver has by default
	s := newServer(t, at.store(t, hasty), 1e9)
	ours := race([]*server{s}, 4, 20, func(s *server, _ int) bool { return s.allows("k") })
	require.NoError(t, cmd.Process.Kill())
	wg.Wait()
	require.EqualError(t, cmd.Wait(), "signal: killed")

	assert.Equal(t, 80, ours)
	assert.InDelta(t, ours+theirs+childCallers/2, s.used(), childCallers/2)
	s.neverFellBack()
}

func TestALockedFileIsAnOutage(t *testing.T) {
	at := newFile(t)
	s := newServer(t, at.store(t, hasty), 1e6)
	cause := s.outlasts(func() func() { return at.hold(t, "PRAGMA busy_timeout = 60000", "BEGIN EXCLUSIVE") })
	assert.ErrorContains(t, cause, "no reply")
}

func TestAFullDiskIsAnOutage(t *testing.T) {
	at := newFile(t)
	disk := at.open(t)
	do(t, disk, "PRAGMA busy_timeout = 60000", "PRAGMA journal_mode = WAL", "CREATE TABLE filler (bytes)")
	at.source += "?_pragma=max_page_count(40)"
	s := newServer(t, at.store(t, hasty), 1)
	require.True(t, s.allows("first"))
	do(t, disk, "INSERT INTO filler VALUES (zeroblob(200000))")

	keys := 0
	for ; s.saw(ratelimit.EventFallback) < 100; keys++ {
		require.True(t, s.allows(strconv.Itoa(keys)))
	}
	require.ErrorContains(t, *s.cause.Load(), "check the room on the disk")
	assert.False(t, s.allows("first"))

	do(t, disk, "DELETE FROM filler")
	servertest.Await(t, "the write-back", func() bool {
		return ask[int](t, disk, "SELECT count(*) FROM ratelimit_v1 WHERE instr(key, CAST(':b:' AS BLOB))") == 1+keys
	})
}

func TestTheStoreLeavesAnApplicationsDatabaseAsItWas(t *testing.T) {
	at := newFile(t)
	at.source += "?_pragma=busy_timeout(1234)"
	db := at.open(t)
	db.SetMaxOpenConns(1)
	do(t, db, "CREATE TABLE users (name)")
	storetest.Run(t, func() ratelimit.Store { return at.store(t, patient) })
	require.NoError(t, sqlstore.SQLite(db, patient).Check(t.Context()))
	assert.Equal(t, "delete", ask[string](t, db, "PRAGMA journal_mode"))
	assert.Equal(t, 1234, ask[int](t, db, "PRAGMA busy_timeout"))
}

func TestAFileOfTheStoresOwnIsInWALMode(t *testing.T) {
	db := newFile(t).open(t)
	require.NoError(t, sqlstore.SQLite(db, patient).Check(t.Context()))
	assert.Equal(t, "wal", ask[string](t, db, "PRAGMA journal_mode"))
}

func TestCheckNamesTheCauseOnSQLite(t *testing.T) {
	text, used := newFile(t), newFile(t)
	require.NoError(t, os.WriteFile(text.source, []byte("This is some text, and no database."), 0o600))
	require.NoError(t, used.store(t, patient).Check(t.Context()))
	for cause, at := range map[string]target{
		"check the path: its folder must exist": sqliteAt(filepath.Join(t.TempDir(), "none", "limits.db")),
		"check the path: the file is not a":     text,
		"check the permissions":                 sqliteAt("file:" + used.source + "?mode=ro"),
		"the database is in memory":             sqliteAt(":memory:"),
	} {
		require.ErrorContains(t, at.store(t, patient).Check(t.Context()), cause)
	}
	used.hold(t, "BEGIN EXCLUSIVE")
	assert.ErrorContains(t, used.store(t).Check(t.Context()), "check who keeps the file locked")
}
