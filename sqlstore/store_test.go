package sqlstore_test

import (
	"database/sql"
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/sqlstore"
	"github.com/ratelimit/ratelimit/storetest"
)

func TestTheStoreKeepsTheContract(t *testing.T) {
	onBoth(t, func(t *testing.T, at target) {
		storetest.Run(t, func() ratelimit.Store { return at.store(t, patient) })
	})
}

func TestTenServersThatStartTogetherMakeOneTableAndShareACount(t *testing.T) {
	onBoth(t, func(t *testing.T, at target) {
		servers := at.fleet(t, 10, 137, patient)
		assert.Equal(t, 137, race(servers, 4, 10, func(s *server, _ int) bool { return s.allows("k") }))
	})
}

func TestTenServersOnOneKeysPlacesOrSlidingWindowAllMakeProgress(t *testing.T) {
	onBoth(t, func(t *testing.T, at target) {
		servers := at.fleet(t, 10, 1, patient)
		places, window := map[*server]ratelimit.Draw{}, map[*server]ratelimit.Draw{}
		for _, s := range servers {
			places[s] = s.Bucket("places", ratelimit.AtOnce(3)).For("k").HoldUpTo(time.Minute)
			window[s] = s.Bucket("window", ratelimit.PerHour(60).SlidingWindow()).For("k")
		}
		assert.Equal(t, 60, race(servers, 2, 5, func(s *server, _ int) bool {
			d, err := s.Take(t.Context(), window[s])
			return assert.NoError(t, err) && d.Allowed
		}))
		assert.Equal(t, 60, race(servers, 2, 3, func(s *server, _ int) bool {
			d, err := s.Take(t.Context(), places[s])
			return assert.NoError(t, err) && d.Allowed && assert.NoError(t, s.Release(t.Context(), d))
		}))
	})
}

func TestPrefixesAndSecretsKeepCountsApart(t *testing.T) {
	onBoth(t, func(t *testing.T, at target) {
		options := []sqlstore.Option{
			patient, sqlstore.WithPrefix(""), sqlstore.WithPrefix("'); --\x00\xff{é}\\"), sqlstore.WithSecret([]byte("a")), sqlstore.WithSecret([]byte("b")),
		}
		for _, allowed := range []bool{true, false} {
			for i, opt := range options {
				s := newServer(t, at.store(t, patient, opt), 1)
				assert.Equal(t, allowed, s.allows("k"), i)
				s.neverFellBack()
			}
		}
	})
}

func TestAPoolOfOneConnectionIsEnough(t *testing.T) {
	onBoth(t, func(t *testing.T, at target) {
		db := at.open(t)
		db.SetMaxOpenConns(1)
		s := newServer(t, at.newStore(db, patient), 3)
		assert.Equal(t, 3*20, race([]*server{s}, 16, 10, func(s *server, n int) bool { return s.allows(strconv.Itoa(n % 20)) }))
		s.neverFellBack()
	})
}

// The row is as docs/internals/stored-format.md lays it out. Every later release must read it.
func TestTheStoredFormat(t *testing.T) {
	const key = "ratelimit:v1:{87e5}:play:5ca2bc5f8250f26e3517a2e0ec80d0e3"
	onBoth(t, func(t *testing.T, at target) {
		db := at.patiently().open(t)
		table := "CREATE TABLE ratelimit_v1 (key bytea PRIMARY KEY, value bytea NOT NULL, expires bigint NOT NULL)"
		if at.driver == "sqlite" {
			table = "CREATE TABLE ratelimit_v1 (key BLOB PRIMARY KEY, value BLOB NOT NULL, expires INTEGER NOT NULL) WITHOUT ROWID"
		}
		do(t, db, table)
		// 100 tokens of 10,800 a minute were taken at the test's time.
		var value []byte
		for _, n := range []float64{1_792_310_400_555_556, 4, 1_792_310_400e6, 9, 50_000, 1, 10_800} {
			value = binary.LittleEndian.AppendUint64(value, math.Float64bits(n))
		}
		s := newServer(t, &onTestClock{at.newStore(db, patient), func() time.Time { return time.Unix(1_792_310_400, 0) }}, 1)
		draw := s.Bucket("play", ratelimit.PerMinute(10_800)).For("acme", "tv")

		_, err := db.Exec("INSERT INTO ratelimit_v1 VALUES ($1, $2, $3)", []byte(key), value, time.Now().Add(time.Hour).UnixMicro())
		require.NoError(t, err)
		d, err := s.Peek(t.Context(), draw)
		require.NoError(t, err)
		assert.Equal(t, 10_700, d.Remaining)

		do(t, db, "UPDATE ratelimit_v1 SET expires = 1")
		d, err = s.Take(t.Context(), draw.Cost(100))
		require.NoError(t, err)
		assert.Equal(t, 10_700, d.Remaining, "an expired row counts as none")
		var stored []byte
		var expires int64
		require.NoError(t, db.QueryRow("SELECT value, expires FROM ratelimit_v1 WHERE key = $1", []byte(key)).Scan(&stored, &expires))
		assert.Equal(t, value, stored)
		assert.WithinDuration(t, time.Now().Add(10*time.Minute), time.UnixMicro(expires), time.Minute)
	})
}

// flood writes n new keys that expire at once, as calls for keys that refill quickly do.
func flood(t *testing.T, stores []*sqlstore.Store, from, n int) {
	t.Helper()
	const together = 50
	for i := from; i < from+n; i += together {
		keys, writes := make([]string, together), make([]ratelimit.Write, together)
		for j := range keys {
			keys[j], writes[j] = fmt.Sprintf("%08x", uint32(i+j)*2654435761), ratelimit.Write{Index: j, Value: []byte("v"), TTL: time.Millisecond}
		}
		require.NoError(t, stores[i/together%len(stores)].Update(t.Context(), keys, func(time.Time, [][]byte) []ratelimit.Write { return writes }))
	}
}

func TestTheTableStaysBoundedUnderAFloodOfNewKeys(t *testing.T) {
	onBoth(t, func(t *testing.T, at target) {
		s, db := newServer(t, at.store(t, patient), 1), at.open(t)
		for i := range 100 {
			require.True(t, s.allows(strconv.Itoa(i)))
		}
		stores := []*sqlstore.Store{at.store(t, patient), at.store(t, patient), at.store(t, patient)}
		for from := 0; from < 15_000; from += 5000 {
			flood(t, stores, from, 5000)
			assert.Less(t, ask[int](t, db, "SELECT count(*) FROM ratelimit_v1"), 3000)
		}
		for i := range 100 {
			assert.False(t, s.allows(strconv.Itoa(i)), "a live row was removed")
		}
	})
}

func TestRowsThatAFloodHasLeftGoWhileOtherKeysAreCalled(t *testing.T) {
	onBoth(t, func(t *testing.T, at target) {
		s, db := newServer(t, at.store(t, patient), 1e6), at.patiently().open(t)
		require.True(t, s.allows("k"))
		for _, prefix := range []string{"a", "z"} { // before and after the store's own
			key := "CAST('" + prefix + "' || i AS " + map[string]string{"pgx": "bytea", "sqlite": "BLOB"}[at.driver] + ")"
			do(t, db, "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1500) "+
				"INSERT INTO ratelimit_v1 SELECT "+key+", "+key+", 1 FROM n")
		}
		servertest.Await(t, "the rows to go", func() bool {
			return s.allows("k") && ask[int](t, db, "SELECT count(*) FROM ratelimit_v1 WHERE expires = 1") == 0
		})
	})
}

func TestAClosedPoolIsClosedForGood(t *testing.T) {
	db := newFile(t).open(t)
	require.NoError(t, db.Close())
	assert.ErrorIs(t, sqlstore.SQLite(db).Check(t.Context()), os.ErrClosed)
}

func TestMistakesInSetUpPanic(t *testing.T) {
	for want, mistake := range map[string]func(){
		"sqlstore: the database is nil: pass one from sql.Open":                                           func() { sqlstore.Postgres((*sql.DB)(nil)) },
		"sqlstore: WithPrefix: write at most 1000 bytes":                                                  func() { sqlstore.WithPrefix(string(make([]byte, 1001))) },
		"sqlstore: WithSecret: the secret is empty: pass 32 random bytes, or leave the option out":        func() { sqlstore.WithSecret(nil) },
		"sqlstore: WithTimeout(500ns): write from a millisecond to an hour, such as 500*time.Millisecond": func() { sqlstore.WithTimeout(500) },
	} {
		assert.PanicsWithValue(t, want, mistake)
	}
}
