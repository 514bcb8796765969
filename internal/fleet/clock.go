package fleet

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/rule"
)

// elapsed returns a time above 0 on the system's monotonic clock.
func (s *Server) elapsed() time.Duration { return time.Since(s.began) + 1 }

// A moment is a reading of the limiter's clock. If that clock is an injected one, it also has a
// reading of the system's, so that loans and refusals expire even while a mock clock stands still.
type moment struct{ unix, elapsed int64 }

func (s *Server) moment() moment {
	m := moment{unix: s.memory.Clock.Now().Unix()}
	if s.memory.Clock.Injected != nil {
		m.elapsed = int64(s.elapsed())
	}
	return m
}

// since returns the time from earlier to m, by whichever clock has run further. fresh reports
// whether that is less than life, and the limiter's clock has not stepped back.
func (m moment) since(earlier moment, life time.Duration) (age int64, fresh bool) {
	age = max(m.unix-earlier.unix, m.elapsed-earlier.elapsed)
	return age, m.unix >= earlier.unix && age < int64(life)
}

// now returns the time to use for the in-memory tables, and how far the store's clock is ahead of
// that time's Mono. Fixed windows in the tables follow the store's clock, as far as it is known.
func (s *Server) now() (_ rule.Time, ahead int64) {
	t := s.memory.Clock.Now()
	if ahead = s.copies.ahead.Load(); ahead == 0 {
		ahead = (t.Steady - t.Skew - t.Mono) / rule.Micro * rule.Micro
	}
	return rule.Time{Mono: t.Mono, Steady: t.Mono + ahead, Lag: t.Lag}, ahead
}

// onStoreClock converts a time from [Server.now] to the store's clock.
func onStoreClock(t rule.Time) rule.Time {
	return rule.Time{Mono: t.Steady, Steady: t.Steady, Lag: t.Lag}
}

func (s *Server) storeTime() rule.Time {
	now, _ := s.now()
	return onStoreClock(now)
}

// Now returns the store's time in Unix nanoseconds, as far as it is known.
func (s *Server) Now() int64 { return s.storeTime().Mono }
