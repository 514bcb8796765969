package client

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit/internal/field"
)

// A pacer follows one of the server's buckets from this side. It counts the calls that we send, and corrects
// that count only when a response proves it wrong: responses are late and out of order.
type pacer struct {
	tally
	tokens *rate.Limiter // nil until the server has reported the bucket's state
}

// A tally counts calls. Two readings tell how many calls overlapped the time between them.
type tally struct{ sent, finished int64 }

// delay returns how long it will be until there are tokens for n calls.
func (p *pacer) delay(now time.Time, n int) time.Duration {
	if p.tokens == nil {
		return 0
	}
	lack := float64(n) - p.tokens.TokensAt(now)
	if lack <= 0 {
		return 0
	}
	// The extra microsecond keeps rounding from making a call early.
	return time.Duration(min(lack/float64(p.tokens.Limit()), field.LongestWait.Seconds())*1e9) + time.Microsecond
}

// take counts a call, and returns the tally with that call in it.
func (p *pacer) take(now time.Time) tally {
	if p.tokens != nil {
		p.tokens.ReserveN(now, 1)
	}
	p.sent++
	return p.tally
}

// correct applies b, from the response to the call that was sent at sentAt with the tally then.
func (p *pacer) correct(now time.Time, b bucket, sentAt time.Time, then tally) {
	if b.perSecond == 0 {
		p.tokens = nil
		return
	}
	if b.remaining == absent {
		return
	}
	burst := b.burst
	if burst == absent {
		// The IETF grammar states no burst, so take the most that the bucket is known to have held.
		burst = b.remaining + 1
		if p.tokens != nil && p.tokens.Limit() == rate.Limit(b.perSecond) {
			burst = max(burst, int64(p.tokens.Burst()))
		}
	}
	size := int(min(max(burst, 1), math.MaxInt32))

	// At worst the server has only just answered, and had seen no call that overlapped this one.
	least := float64(b.remaining - (p.sent - then.finished - 1))
	// At best it answered at once, and had seen every call but the later ones that are still unanswered.
	// If it had seen those too, their responses will raise the count again.
	unseen := min(p.sent-then.sent, p.sent-p.finished)
	most := float64(b.remaining-unseen) + b.perSecond*now.Sub(sentAt).Seconds()
	if p.tokens == nil {
		p.reset(now, b.perSecond, size, least)
		return
	}
	have := p.tokens.TokensAt(now)
	switch {
	case have >= most+1: // the reported count is rounded down
		p.reset(now, b.perSecond, size, most)
	case have < min(least, float64(size)):
		p.reset(now, b.perSecond, size, least)
	case p.tokens.Limit() != rate.Limit(b.perSecond) || p.tokens.Burst() != size:
		p.tokens.SetLimitAt(now, rate.Limit(b.perSecond))
		p.tokens.SetBurstAt(now, size)
	}
}

// reset starts again from the given number of tokens, which may be a debt of up to one burst.
func (p *pacer) reset(now time.Time, perSecond float64, burst int, tokens float64) {
	n := int(min(max(math.Floor(tokens), float64(-burst)), float64(burst)))
	p.tokens = rate.NewLimiter(rate.Limit(perSecond), burst)
	p.tokens.ReserveN(now, burst-max(n, 0))
	p.tokens.ReserveN(now, max(-n, 0))
}

// A line holds the paced calls of a route in order of arrival. Only the call at its front watches the tokens,
// so a token wakes one goroutine however many wait, and a correction applies to them all.
type line struct {
	front  chan struct{} // holds a value while a call is at the front
	length atomic.Int32
}

// join waits to reach the front, and reports whether it did before ctx ended. If so, the caller must leave.
func (l *line) join(ctx context.Context) bool {
	l.length.Add(1)
	select {
	case l.front <- struct{}{}:
		return true
	case <-ctx.Done():
		l.length.Add(-1)
		return false
	}
}

func (l *line) leave() {
	l.length.Add(-1)
	<-l.front
}
