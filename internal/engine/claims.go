package engine

import (
	"math"
	"math/rand/v2"

	"github.com/ratelimit/ratelimit/internal/rule"
	"github.com/ratelimit/ratelimit/internal/table"
)

// claims records the places that this server's calls occupy in one bucket of calls in flight.
// Without a shared store, these are the bucket's counts. With one, they tell the server which
// leases to renew, and it counts by them during an outage.
type claims struct {
	lapse   int64         // how long a claim lasts if nothing gives it back, unless it is lasting
	stripes []claimStripe // one for each of the engine's locks, which guards it
}

// A claimStripe holds the claims of the keys that one of the engine's locks guards.
type claimStripe struct {
	taken    map[uint64]int64 // the places in use, by the hash of the key
	byNumber map[int64]*claim
	most     int // the most claims that the maps have ever held

	oldest, newest *claim // the ends of a linked list of the claims that can lapse
}

// A claim is a [Claim] as its stripe stores it.
type claim struct {
	Claim
	hash         uint64
	older, newer *claim
}

// A Claim records the places that one draw has taken. A claim lapses (ends by itself) if it is not
// given back in time, unless it was made as a lasting one.
type Claim struct {
	Number  int64
	Places  int64 // 0 once they have been given back, or have lapsed
	LapseAt int64 // on the Mono clock; math.MaxInt64 for a lasting claim
	key     string
	joined  bool
}

// CountPlaces prepares b for limits on calls in flight. Places that are not given back lapse after
// the given time.
func (e *Engine) CountPlaces(b *Bucket, lapse int64) {
	if b.claims.Load() == nil {
		b.claims.CompareAndSwap(nil, &claims{lapse, make([]claimStripe, e.locks.Len())})
	}
}

// NewClaim gives s, a step that draws places, a random number that identifies its claim on every
// server. A lasting claim never lapses.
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

// claimsOf returns the stripe that holds a key's claims, after removing those that have lapsed. The
// caller holds the key's lock.
func (b *Bucket) claimsOf(hash uint64, now *rule.Time) *claimStripe {
	stripe := &b.claims.Load().stripes[b.keys.Locks.Index(hash)]
	for stripe.oldest != nil && stripe.oldest.LapseAt <= now.Mono {
		stripe.giveBack(stripe.oldest, stripe.oldest.Places)
	}
	return stripe
}

// saveClaim adds, reduces or removes claims according to what op has done with s. The caller holds
// the key's lock.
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

// shrinkTo ends the oldest claims early until the stripe has at most the given number of keys. It
// never ends the claim keep. It returns how many keys were forgotten.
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

// Claim returns the claim with the given number on a key, or the zero Claim if it has ended by now.
func (e *Engine) Claim(id ID, number int64, now rule.Time) Claim {
	lock := e.locks.Of(id.Hash)
	e.locks.Lock(lock, &now)
	defer e.locks.Unlock(lock, &now)
	if c := id.Bucket.claimsOf(id.Hash, &now).byNumber[number]; c != nil {
		return c.Claim
	}
	return Claim{}
}

// AppendRelease appends a Refund step that gives back all the places of an earlier draw, if the
// draw still has any. f are the figures that the draw's decision kept.
func (e *Engine) AppendRelease(steps []Step, limit *Limit, hash uint64, f *rule.Figures) []Step {
	receipt := f.Receipt(&limit.Rate)
	c := e.Claim(ID{limit.Bucket, hash}, receipt.Claim(), rule.Time{})
	if c.Places == 0 {
		return steps
	}
	return append(steps, Step{Limit: limit, Key: c.key, Joined: c.joined, Hash: hash, Cost: c.Places, Receipt: receipt})
}
