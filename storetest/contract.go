package storetest

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
)

func set(index int, value string, ttl time.Duration) ratelimit.Write {
	return ratelimit.Write{Index: index, Value: []byte(value), TTL: ttl}
}

// expect checks that keys hold want.
func (s *subject) expect(keys []string, want ...string) error {
	_, got, err := s.read(keys...)
	switch {
	case err != nil:
		return err
	case len(got) != len(want):
		return fmt.Errorf("change got %d values for %d keys", len(got), len(keys))
	}
	for i := range want {
		if got[i] != want[i] {
			return fmt.Errorf("the key %q holds %.40q (%d bytes), and should hold %.40q (%d bytes)", keys[i], got[i], len(got[i]), want[i], len(want[i]))
		}
	}
	return nil
}

func valuesComeBack(s *subject) error {
	var every []byte
	for b := range 256 {
		every = append(every, byte(b))
	}
	values := []string{"a", "b", "c", "d", string(every), "\x00", "", strings.Repeat("large ", 50_000)}
	var keys []string
	var writes []ratelimit.Write
	for i, name := range []string{"case", "CASE", "case ", `'"\%_{}*`, "bytes", "zero", "empty", "large"} {
		keys, writes = append(keys, s.key("00a0", name)), append(writes, set(i, values[i], time.Minute))
	}
	return errors.Join(s.expect(keys, make([]string, len(keys))...), s.write(keys, writes...), s.expect(keys, values...))
}

func onlyWritesChange(s *subject) error {
	keys := []string{s.key("00a0", "c"), s.key("00a0", "a"), s.key("00a0", "b")}
	return errors.Join(
		s.write(keys, set(0, "1", time.Minute), set(2, "2", time.Minute)), s.expect(keys, "1", "", "2"),
		s.write(keys), s.expect(keys, "1", "", "2"),
		s.write(keys, set(2, "3", time.Minute)), s.expect(keys, "1", "", "3"),
		s.write(keys, set(0, "", time.Minute)), s.expect(keys, "", "", "3"),
	)
}

func manyKeys(s *subject) error {
	const most = 2300 // a call with the most draws, and the calls that travel with it
	var keys, values []string
	var writes []ratelimit.Write
	for i := range most {
		text := strconv.Itoa(i)
		keys, values, writes = append(keys, s.key("00a0", text)), append(values, text), append(writes, set(i, text, time.Minute))
	}
	return errors.Join(s.write(keys, writes...), s.expect(keys, values...))
}

func theClockRuns(s *subject) error {
	const pause, play = 30 * time.Millisecond, 2 * time.Millisecond
	key := s.key("00a0", "clock")
	for range 3 {
		began := time.Now()
		first, _, firstErr := s.read(key)
		time.Sleep(pause)
		second, _, secondErr := s.read(key)
		switch ran := second.Sub(first); {
		case firstErr != nil || secondErr != nil:
			return errors.Join(firstErr, secondErr)
		case first.Unix() < 0 || first.Year() > 2100:
			return fmt.Errorf("the store's clock shows %v, which is not the date", first)
		case ran < pause-play || ran > time.Since(began)+play:
			return fmt.Errorf("the store's clock ran %v while %v passed: it must count milliseconds or less", ran, time.Since(began))
		}
	}
	return nil
}

func valuesExpire(s *subject) error {
	const short = 300 * time.Millisecond
	keys := []string{s.key("00a0", "shortened"), s.key("00a0", "lengthened"), s.key("00a0", "century")}
	err := s.write(keys, set(0, "old", time.Minute), set(1, "old", short), set(2, "c", 120*366*24*time.Hour))
	began := time.Now()
	err = errors.Join(err, s.write(keys, set(0, "a", short), set(1, "b", time.Minute)))
	for found := []string{"a"}; err == nil && slices.Contains(found, "a"); time.Sleep(10 * time.Millisecond) {
		_, found, err = s.read(keys[0])
		switch gone := !slices.Contains(found, "a"); {
		case err == nil && gone && time.Since(began) < short:
			return fmt.Errorf("a value with a TTL of %v was gone after %v", short, time.Since(began))
		case time.Since(began) > short+2*time.Second && !gone:
			return fmt.Errorf("a value with a TTL of %v was still there after %v", short, time.Since(began))
		}
	}
	return errors.Join(err, s.expect(keys, "", "b", "c"), s.write(keys, set(2, "", time.Millisecond)))
}

// updatesAreAtomic has several servers add 1 to two keys at once, which they name in both orders.
// Each pair is new at first, because a lock on a row does not cover one that is not there.
func updatesAreAtomic(s *subject) error {
	const servers, pairs, times = 6, 8, 3
	pair := func(i int) []string {
		other := "00a0"
		if s.settings.Node == nil || s.settings.Node(other) == "" {
			other = fmt.Sprintf("%04x", i)
		}
		return []string{s.key("00a0", fmt.Sprint("a", i)), s.key(other, fmt.Sprint("b", i))}
	}
	add := func(_ time.Time, values [][]byte) (writes []ratelimit.Write) {
		for i, value := range values {
			n, _ := strconv.Atoi(string(value))
			writes = append(writes, set(i, strconv.Itoa(n+1), time.Minute))
		}
		time.Sleep(200 * time.Microsecond) // gives the other servers time to interleave
		return writes
	}
	var wg sync.WaitGroup
	errs := make([]error, servers, servers+pairs)
	_, _, errs[0] = s.read(s.key("00a0", "first")) // a store may only now learn of its nodes
	for server := range servers {
		store := s.connect()
		wg.Go(func() {
			for i := 0; i < pairs*times && errs[server] == nil; i++ {
				keys := pair(i / times)
				if server%2 == 1 {
					slices.Reverse(keys)
				}
				errs[server] = store.Update(s.ctx, keys, add)
			}
		})
	}
	wg.Wait()
	for i := range pairs {
		errs = append(errs, s.expect(pair(i), strconv.Itoa(servers*times), strconv.Itoa(servers*times)))
	}
	return errors.Join(errs...)
}
