package redisstore

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/rule"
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
func pool(r *rule.Rate) int64 { return r.Burst / 80 }

// margin returns how near to empty or to a shedding threshold counting is exact.
func margin(r *rule.Rate) int64 { return 2 * pool(r) }

// A ledger answers calls on batched buckets without a round trip where it can:
// from tokens that it has drawn ahead, or from a refusal that still stands.
// A server that dies has paid for its loans, so nothing goes uncounted.
type ledger struct {
	link *link

	mu       sync.Mutex
	accounts map[engine.ID]*account
}

// An account is one key in a ledger.
type account struct {
	name  string
	limit *engine.Limit
	timer *time.Timer

	loan      loan
	borrowed  sighting // the key just after the loan
	borrowing bool     // a call that asks for a loan is under way
	refused   sighting // the key at the last call that was refused

	demand  int64 // tokens asked for since the last loan
	reserve int64 // the highest shedding threshold seen
}

// A loan is tokens that Redis counts as used, for this server to spend.
type loan struct{ madeAt, tokens, unspent int64 }

// A sighting is a key as a reply showed it.
type sighting struct {
	at    time.Time // by this server's clock
	now   rule.Time
	state rule.State
	lent  int64
}

// load sets level to the sighting brought up to date, and returns its age.
func (s *sighting) load(level *rule.Level, rate *rule.Rate) time.Duration {
	age := time.Since(s.at)
	level.Load(s.state, rate, s.now.After(int64(age)/micro*micro))
	return age
}

// answer decides a call from the ledger alone, if its loans pay for every step or a
// refusal that it remembers still stands.
func (g *ledger) answer(op engine.Op, call []engine.Step) bool {
	if !op.Draws() || !call[0].Limit.Bucket.Batched {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	steps := append(make([]engine.Step, 0, 3), call...)
	paid := make([]*account, 0, 3) // for each step, the account whose loan covers it
	unpay := func(i int) { paid[i].spend(-steps[i].Cost) }
	ok := true
	for i := 0; i < len(steps) && ok; i++ {
		s, a := &steps[i], g.accounts[steps[i].ID()]
		switch ok = a != nil && a.limit == s.Limit && s.Ahead == 0; {
		case ok && a.covers(s):
			a.spend(s.Cost)
		case ok:
			ok, a = a.recalls(s), nil
		default:
			a = nil
		}
		paid = append(paid, a)
	}
	if ok {
		engine.Decide(op, steps)
	}
	for i, a := range paid {
		// Only Redis can admit a step that no loan pays for.
		ok = ok && (a != nil || steps[i].Outcome != engine.Charged && steps[i].Outcome != engine.Queued)
	}
	for i, a := range paid {
		if a != nil && (!ok || steps[i].Outcome != engine.Charged) {
			unpay(i)
		}
	}
	if ok {
		copy(call, steps)
	}
	return ok
}

func (a *account) spend(tokens int64) {
	a.loan.unspent -= tokens
	a.demand += tokens
}

// covers reports whether the loan pays for s, and if so loads its level.
func (a *account) covers(s *engine.Step) bool {
	rate := &a.limit.Rate
	if a.loan.unspent < max(s.Cost, 1) || a.borrowed.load(&s.Level, rate) >= loanLife {
		return false
	}
	if s.Keep > 0 && rate.Burst-s.Level.Used() < s.Keep+margin(rate) {
		return false
	}
	s.Level.Refund(a.loan.unspent, a.loan.receipt(rate))
	return true
}

// receipt ends the loan's unspent tokens with the fixed window in which it was made.
func (l loan) receipt(rate *rule.Rate) rule.Receipt {
	receipt := rule.Unconditional
	if rate.Window {
		receipt.Until = l.madeAt - l.madeAt%rate.Tick + rate.Tick
	}
	return receipt
}

// recalls reports whether a recent refusal showed the key of s, and if so loads its level.
func (a *account) recalls(s *engine.Step) bool {
	s.Lent = a.refused.lent
	return a.refused.state.Rate != nil && a.refused.load(&s.Level, &a.limit.Rate) < accountLife
}

// prepare makes a round trip settle the loans on its keys and, if the next call
// like it could be answered from them, ask for new ones. It reports whether it asks.
func (g *ledger) prepare(op engine.Op, steps []step) (asks bool) {
	if op == engine.Peek || !anyBatched(steps) {
		return false
	}
	borrow := op.Draws() && !slices.ContainsFunc(steps, func(s step) bool { return !s.Limit.Bucket.Batched })
	g.mu.Lock()
	defer g.mu.Unlock()
	for i := range steps {
		if s, a := &steps[i], g.accounts[steps[i].ID()]; a != nil {
			s.settle, a.loan, a.refused = a.loan, loan{}, sighting{}
			a.demand, a.reserve = min(a.demand+s.Cost, a.limit.Burst), max(a.reserve, s.Keep)
		}
	}
	for i := range slices.Backward(steps) { // the last step on a key sees what a batch leaves
		s, a := &steps[i], g.accounts[steps[i].ID()]
		if borrow && a != nil && !a.borrowing && 2*s.Cost <= pool(&s.Limit.Rate) {
			s.want, s.keep = max(2*a.demand, 1), a.reserve+margin(&s.Limit.Rate)
			a.borrowing, a.demand, asks = true, 0, true
		}
	}
	return asks
}

func anyBatched(steps []step) bool {
	return slices.ContainsFunc(steps, func(s step) bool { return s.Limit.Bucket.Batched })
}

// record books what a round trip brought.
func (g *ledger) record(op engine.Op, steps []step) {
	if !anyBatched(steps) {
		return
	}
	at, refused := time.Now(), op == engine.Take && slices.ContainsFunc(steps, step.refuses)
	g.mu.Lock()
	defer g.mu.Unlock()
	for i := range steps {
		s, rate := &steps[i], &steps[i].Limit.Rate
		a := g.accounts[s.ID()]
		if a != nil && s.want > 0 {
			a.borrowing = false
		}
		if !s.Limit.Bucket.Batched || !s.answered {
			continue
		}
		var level rule.Level
		if level.Load(s.found, rate, s.now); op == engine.Peek && a != nil && a.loan.unspent > 0 {
			level.Refund(a.loan.unspent, a.loan.receipt(rate)) // this server knows that it has not spent these
			s.found, s.lent = level.State(), max(s.lent-a.loan.unspent, 0)
		}
		if !op.Draws() {
			continue
		}
		borrowed := loan{s.now.Mono, s.borrowed, s.borrowed}
		if a == nil {
			if a = g.open(s); a == nil {
				g.giveBack(s.name, s.Limit, borrowed)
				continue
			}
		}
		if a.limit != s.Limit {
			a.limit, a.borrowed.at, a.refused = s.Limit, at.Add(-loanLife), sighting{}
		}
		a.timer.Reset(accountLife)
		if !s.charged && (refused || !s.room) {
			a.refused = sighting{at, s.now, s.found, s.lent}
		}
		if s.borrowed > 0 {
			if s.charged {
				level.Take(s.Cost, 0)
			}
			level.Take(s.borrowed, 0)
			g.giveBack(a.name, a.limit, a.loan)
			a.loan, a.borrowed = borrowed, sighting{at, s.now, level.State(), 0}
		}
	}
}

// open returns a new account for s, or nil if there are too many. The caller holds g.mu.
func (g *ledger) open(s *step) *account {
	if len(g.accounts) >= maxAccounts {
		return nil
	}
	if g.accounts == nil {
		g.accounts = map[engine.ID]*account{}
	}
	a, id := &account{name: s.name, limit: s.Limit, demand: s.Cost, reserve: s.Keep}, s.ID()
	a.timer = time.AfterFunc(accountLife, func() { g.close(id, a) })
	g.accounts[id] = a
	return a
}

// close removes an account and gives back its loan.
func (g *ledger) close(id engine.ID, a *account) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.accounts[id] == a {
		delete(g.accounts, id)
	}
	if len(g.accounts) == 0 {
		g.accounts = nil // a map does not shrink
	}
	g.giveBack(a.name, a.limit, a.loan)
	a.loan = loan{}
}

// giveBack settles a loan, if it is one, in the background.
func (g *ledger) giveBack(name string, limit *engine.Limit, l loan) {
	if l.tokens > 0 {
		go g.settle(name, limit, l)
	}
}

func (g *ledger) settle(name string, limit *engine.Limit, l loan) {
	s := step{Step: &engine.Step{Limit: limit}, name: name, settle: l}
	_ = g.link.call(context.Background(), engine.Charge, []step{s}) // a loan that is not settled stays paid
}
