package redisstore

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/token"
)

const (
	// loanLife is how long borrowed tokens may be spent.
	loanLife = 500 * time.Millisecond

	// accountLife is how long after its last round trip an account is settled and
	// closed. It is within the second for which Redis keeps a loan on its books.
	accountLife = 750 * time.Millisecond

	// Beyond maxAccounts keys at once, further keys are counted exactly.
	maxAccounts = 1 << 16
)

// pool returns the most that all servers together may have borrowed from a key:
// 1.25 % of the burst. It can get past the limit twice over, once as tokens that
// were refilled before they were spent, and once as the benefit of the doubt that
// Redis gives while loans are open.
func pool(r *token.Rate) int64 { return r.Burst / 80 }

// margin returns how near to empty or to a shedding threshold counting is exact.
func margin(r *token.Rate) int64 { return 2 * pool(r) }

// A ledger answers calls on batched buckets without a round trip where it can:
// from tokens that it has drawn ahead, or from a refusal that still stands.
// A server that dies has paid for its loans, so nothing goes uncounted.
type ledger struct {
	link *link

	mu       sync.Mutex
	accounts map[uint64]*account // by store.Step.Hash
}

// An account is one key in a ledger.
type account struct {
	name  string
	rate  *token.Rate
	timer *time.Timer

	loan      loan
	borrowed  sighting // the key just after the loan
	borrowing bool     // a call that asks for a loan is under way
	refused   sighting // the key at its last refusal

	demand  int64 // tokens asked for since the last loan
	reserve int64 // the highest shedding threshold seen
}

// A loan is tokens that Redis counts as used, for this server to spend.
type loan struct{ madeAt, tokens, unspent int64 }

// A sighting is a key as a reply showed it.
type sighting struct {
	at    time.Time // by this server's clock
	now   token.Time
	state token.State
	lent  int64
}

// load sets level to the sighting brought up to date, and returns its age.
func (s *sighting) load(level *token.Level, rate *token.Rate) time.Duration {
	age := time.Since(s.at)
	level.Load(s.state, rate, s.now.After(int64(age)/micro*micro))
	return age
}

// answer decides c from the ledger alone, if every step that it reaches can be.
func (g *ledger) answer(c *store.Call) bool {
	if !c.Op.Draws() || !c.Steps[0].Batched {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	spent := make([]*store.Step, 0, 4)
	undo := func(all bool) {
		for _, s := range spent {
			if all || !s.CountRefused {
				g.accounts[s.Hash].spend(-s.Cost)
			}
		}
	}
	for i := range c.Steps {
		s := &c.Steps[i]
		switch a := g.accounts[s.Hash]; {
		case a != nil && a.rate == s.Rate && a.covers(s):
			a.spend(s.Cost)
			spent = append(spent, s)
		case a == nil || a.rate != s.Rate || !a.refuses(s):
			undo(true)
			return false
		case c.Op == store.Take && !s.Shadow:
			undo(false)
			return true
		}
	}
	return true
}

func (a *account) spend(tokens int64) {
	a.loan.unspent -= tokens
	a.demand += tokens
}

// covers reports whether the loan pays for s, and if so fills in its results.
func (a *account) covers(s *store.Step) bool {
	if a.loan.unspent < max(s.Cost, 1) {
		return false
	}
	var level token.Level
	if a.borrowed.load(&level, a.rate) >= loanLife || s.Reserve > 0 && level.Left() < s.Reserve+margin(a.rate) {
		return false
	}
	level.Give(a.loan.unspent, a.loan.madeAt)
	s.Found, s.Now, s.Lent = level.State(), level.Now, 0
	return true
}

// refuses reports whether Redis would still refuse s, and if so fills in its results.
func (a *account) refuses(s *store.Step) bool {
	if a.refused.state.Rate == nil || s.Cost == 0 {
		return false
	}
	var level token.Level
	need := s.Cost + s.Reserve
	if a.refused.load(&level, a.rate) >= accountLife || need <= a.rate.Burst && level.Wait(need-a.refused.lent) <= s.Hold {
		return false
	}
	s.Found, s.Now, s.Lent = level.State(), level.Now, a.refused.lent
	return true
}

// prepare makes a round trip settle the loans on its keys and, if the next call
// like it could be answered from them, ask for new ones. It reports whether it asks.
func (g *ledger) prepare(op store.Op, steps []step) (asks bool) {
	if !anyBatched(steps) {
		return false
	}
	borrow := op.Draws() && !slices.ContainsFunc(steps, func(s step) bool { return !s.Batched })
	g.mu.Lock()
	defer g.mu.Unlock()
	for i := range steps {
		if s, a := &steps[i], g.accounts[steps[i].Hash]; a != nil {
			s.settle, a.loan, a.refused = a.loan, loan{}, sighting{}
			a.demand, a.reserve = min(a.demand+s.Cost, a.rate.Burst), max(a.reserve, s.Reserve)
		}
	}
	for i := range slices.Backward(steps) { // the last step on a key sees what a batch leaves
		s, a := &steps[i], g.accounts[steps[i].Hash]
		if borrow && a != nil && !a.borrowing && 2*s.Cost <= pool(s.Rate) {
			s.want, s.keep = max(2*a.demand, 1), a.reserve+margin(s.Rate)
			a.borrowing, a.demand, asks = true, 0, true
		}
	}
	return asks
}

func anyBatched(steps []step) bool {
	return slices.ContainsFunc(steps, func(s step) bool { return s.Batched })
}

// record books what a round trip brought. If it was answered, the steps that it
// did not reach are known to have settled nothing.
func (g *ledger) record(op store.Op, steps []step, answered bool) {
	if !anyBatched(steps) {
		return
	}
	at := time.Now()
	g.mu.Lock()
	defer g.mu.Unlock()
	for i := range steps {
		s := &steps[i]
		a := g.accounts[s.Hash]
		if a != nil && s.want > 0 {
			a.borrowing = false
		}
		if answered && !s.reached {
			g.giveBack(s.name, s.Rate, s.settle)
		}
		if !s.Batched || !s.reached || !op.Draws() {
			continue
		}
		borrowed := loan{s.Now.Mono, s.borrowed, s.borrowed}
		if a == nil {
			if a = g.open(s); a == nil {
				g.giveBack(s.name, s.Rate, borrowed)
				continue
			}
		}
		if a.rate != s.Rate {
			a.rate, a.borrowed.at, a.refused = s.Rate, at.Add(-loanLife), sighting{}
		}
		a.timer.Reset(accountLife)
		if !s.room {
			a.refused = sighting{at, s.Now, s.Found, s.Lent}
		}
		if s.borrowed > 0 {
			var level token.Level
			level.Load(s.Found, s.Rate, s.Now)
			level.Take(s.Cost+s.borrowed, 0)
			g.giveBack(a.name, a.rate, a.loan)
			a.loan, a.borrowed = borrowed, sighting{at, s.Now, level.State(), 0}
		}
	}
}

// open returns a new account for s, or nil if there are too many. The caller holds g.mu.
func (g *ledger) open(s *step) *account {
	if len(g.accounts) >= maxAccounts {
		return nil
	}
	if g.accounts == nil {
		g.accounts = map[uint64]*account{}
	}
	a, hash := &account{name: s.name, rate: s.Rate, demand: s.Cost, reserve: s.Reserve}, s.Hash
	a.timer = time.AfterFunc(accountLife, func() { g.close(hash, a) })
	g.accounts[hash] = a
	return a
}

// close removes an account and gives back its loan.
func (g *ledger) close(hash uint64, a *account) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.accounts[hash] == a {
		delete(g.accounts, hash)
	}
	if len(g.accounts) == 0 {
		g.accounts = nil // a map does not shrink
	}
	g.giveBack(a.name, a.rate, a.loan)
	a.loan = loan{}
}

// giveBack settles a loan, if it is one, in the background.
func (g *ledger) giveBack(name string, rate *token.Rate, l loan) {
	if l.tokens > 0 {
		go g.settle(name, rate, l)
	}
}

func (g *ledger) settle(name string, rate *token.Rate, l loan) {
	s := step{Step: &store.Step{Rate: rate, Batched: true}, name: name, settle: l}
	_ = g.link.call(context.Background(), store.Peek, []step{s}) // a loan that is not settled stays paid
}
