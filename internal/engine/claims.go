package engine

import (
	"math"
	"math/rand/v2"

	"github.com/ratelimit/ratelimit/internal/rule"
	"github.com/ratelimit/ratelimit/internal/table"
)

// claims are the places that this server's calls have in one bucket of calls in flight. In
// memory they are the bucket's counts. With a shared store they are what this server renews,
// and what it counts by in an outage.
type claims struct {
	lapse   int64         // how long a claim lasts unless it is lasting
	stripes []claimStripe // one for each of the engine's locks, which guards it
}

type claimStripe struct {
	taken    map[uint64]int64 // by the hash of a key
	byNumber map[int64]*claim
	most     int // claims that the maps have held

	oldest, newest *claim // of those that lapse
}

// A claim is the places that one draw has taken.
type claim struct {
	Claim
	hash         uint64
	older, newer *claim
}

// A Claim is what is known of the places that one draw has.
type Claim struct {
	Number  int64
	Places  int64 // 0 once they have been given back, or have lapsed
	LapseAt int64 // on Mono; math.MaxInt64 if they are lasting
	key     string
	joined  bool
}

// CountPlaces readies b for limits on calls in flight. Places lapse after the given time.
func (e *Engine) CountPlaces(b *Bucket, lapse int64) {
	if b.claims.Load() == nil {
		b.claims.CompareAndSwap(nil, &claims{lapse, make([]claimStripe, e.locks.Len())})
	}
}

// NewClaim gives s, a draw of places, a number that no server's other draws have.
func (s *Step) NewClaim(lasting bool) {
	s.Receipt, s.lasting = rule.ClaimReceipt(rand.Int64()|1), lasting
}

// Life returns how long the places of s last if they are not given back.
func (s *Step) Life() int64 {
	if s.lasting {
		return math.MaxInt64
	}
	return s.Limit.Bucket.claims.Load().lapse
}

// claimsOf returns the stripe of a key, without the claims that have lapsed. The caller holds the key's lock.
func (b *Bucket) claimsOf(hash uint64, now *rule.Time) *claimStripe {
	stripe := &b.claims.Load().stripes[b.keys.Locks.Index(hash)]
	for stripe.oldest != nil && stripe.oldest.LapseAt <= now.Mono {
		stripe.giveBack(stripe.oldest, stripe.oldest.Places)
	}
	return stripe
}

// saveClaim records what op has made of s. The caller holds the key's lock.
func (s *Step) saveClaim(op Op, now *rule.Time) {
	b := s.Limit.Bucket
	switch stripe := b.claimsOf(s.Hash, now); {
	case op.Draws() && s.Taken > 0:
		c := &claim{Claim: Claim{s.Receipt.Claim(), s.Taken, now.Mono + min(s.Life(), math.MaxInt64-now.Mono), s.Key, s.Joined}, hash: s.Hash}
		stripe.add(c)
		if forgotten := stripe.shrinkTo(b.keys.Locks.MaxKeys()/b.keys.Locks.Len(), c); forgotten > 0 {
			b.keys.NoteForgotten(forgotten)
		}
	case op == Refund:
		if c := stripe.byNumber[s.Receipt.Claim()]; c != nil {
			stripe.giveBack(c, min(s.Cost, c.Places))
		}
	case op == Reset:
		for _, c := range stripe.byNumber {
			if stripe.taken[s.Hash] == 0 {
				break
			}
			if c.hash == s.Hash {
				stripe.giveBack(c, c.Places)
			}
		}
	}
}

func (st *claimStripe) add(c *claim) {
	if st.taken == nil {
		st.taken, st.byNumber = map[uint64]int64{}, map[int64]*claim{}
	}
	st.taken[c.hash] += c.Places
	st.byNumber[c.Number] = c
	if st.most = max(st.most, len(st.byNumber)); c.LapseAt == math.MaxInt64 {
		return
	}
	if c.older, st.newest = st.newest, c; c.older == nil {
		st.oldest = c
	} else {
		c.older.newer = c
	}
}

// giveBack frees some or all of the places of c.
func (st *claimStripe) giveBack(c *claim, places int64) {
	if left := st.taken[c.hash] - places; left > 0 {
		st.taken[c.hash] = left
	} else {
		delete(st.taken, c.hash)
	}
	if c.Places -= places; c.Places > 0 {
		return
	}
	if c.older != nil {
		c.older.newer = c.newer
	} else if st.oldest == c {
		st.oldest = c.newer
	}
	if c.newer != nil {
		c.newer.older = c.older
	} else if st.newest == c {
		st.newest = c.older
	}
	if delete(st.byNumber, c.Number); len(st.byNumber) == 0 && st.most > 64 {
		*st = claimStripe{} // a map does not shrink
	}
}

// shrinkTo lets the oldest claims but keep lapse early, until the stripe has no more than the
// given keys. It returns how many keys that forgot.
func (st *claimStripe) shrinkTo(keys int, keep *claim) (forgotten int) {
	before := len(st.taken)
	for len(st.taken) > keys && st.oldest != nil && st.oldest != keep {
		st.giveBack(st.oldest, st.oldest.Places)
	}
	return before - len(st.taken)
}

// keys returns how many keys have places.
func (all *claims) keys(locks *table.Locks) (n int) {
	for i := 0; all != nil && i < len(all.stripes); i++ {
		var now rule.Time
		locks.Lock(1<<i, &now)
		n += len(all.stripes[i].taken)
		locks.Unlock(1<<i, &now)
	}
	return n
}

// Claim returns the claim with the given number on a key, as of now.
func (e *Engine) Claim(id ID, number int64, now rule.Time) Claim {
	lock := e.locks.Of(id.Hash)
	e.locks.Lock(lock, &now)
	defer e.locks.Unlock(lock, &now)
	if c := id.Bucket.claimsOf(id.Hash, &now).byNumber[number]; c != nil {
		return c.Claim
	}
	return Claim{}
}

// AppendRelease appends the Refund step that gives back all the places of a draw, if it still
// has any. The draw left its key with the figures f.
func (e *Engine) AppendRelease(steps []Step, limit *Limit, hash uint64, f *rule.Figures) []Step {
	receipt := f.Receipt(&limit.Rate)
	c := e.Claim(ID{limit.Bucket, hash}, receipt.Claim(), rule.Time{})
	if c.Places == 0 {
		return steps
	}
	return append(steps, Step{Limit: limit, Key: c.key, Joined: c.joined, Hash: hash, Cost: c.Places, Receipt: receipt})
}
