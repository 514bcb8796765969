package fleet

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
	// closed. It is within the second for which the store keeps a loan on its books.
	accountLife = 750 * time.Millisecond

	// Beyond maxAccounts keys at once, further keys are counted exactly.
	maxAccounts = 1 << 16
)

// pool returns the most that all servers together may have borrowed from a key: 1.25 % of
// the burst. That much can get past the limit twice: once as tokens that refill before they
// are spent, and once because the store takes open loans to be unspent when it checks a call.
func pool(r *rule.Rate) int64 { return r.Burst / 80 }

// margin returns how near to empty, or to a shedding threshold, counting is exact.
func margin(r *rule.Rate) int64 { return 2 * pool(r) }

// loans lets a server answer calls on batched buckets from tokens that it has drawn ahead.
// A server that dies has paid for its loans, so nothing goes uncounted.
type loans struct {
	mu       sync.Mutex
	accounts map[uint64]*account // by codeOf
}

// An account is a server's dealings with one batched key.
type account struct {
	limit *engine.Limit
	name  string
	timer *time.Timer

	loan      loan
	level     rule.Level // the key just after the loan
	levelAt   moment
	borrowing bool // a call that asks for a loan is under way

	demand int64 // tokens asked for since the last loan
	keep   int64 // the highest shedding threshold seen
	left   int64 // tokens, at the last reply
	onLoan bool  // to any server, at the last reply
}

// A loan is tokens that the store counts as used, for this server to spend.
type loan struct{ madeAt, tokens, unspent int64 }

// receipt ends the loan's unspent tokens with the fixed window in which it was made.
func (l loan) receipt(rate *rule.Rate) rule.Receipt {
	receipt := rule.Unconditional
	if rate.Window {
		receipt.Until = l.madeAt - l.madeAt%rate.Tick + rate.Tick
	}
	return receipt
}

// lend takes a loan for the charged step s from its level, and returns how many tokens.
func lend(s *engine.Step, level *rule.Level, loans *rule.Loans, k *storedKey) int64 {
	// Half of what the pool has left, so that the next server gets some too.
	tokens := min(k.want, (pool(&s.Limit.Rate)-loans.Open()+1)/2)
	if s.Outcome != engine.Charged || s.Wait > 0 || tokens <= 0 || level.Wait(tokens+k.keep) > 0 {
		return 0
	}
	level.Take(tokens, 0)
	loans.Lent += tokens
	return tokens
}

// answerFromLoans admits a call without the store, if loans pay for all of its steps.
func (s *Server) answerFromLoans(op engine.Op, steps []engine.Step) bool {
	if !steps[0].Limit.Bucket.Batched {
		return false
	}
	now := s.moment()
	s.loans.mu.Lock()
	defer s.loans.mu.Unlock()
	for i := range steps {
		if a := s.loans.accounts[codeOf(&steps[i])]; a != nil && a.covers(&steps[i], now) {
			a.spend(steps[i].Cost)
			continue
		}
		for j := range steps[:i] {
			s.loans.accounts[codeOf(&steps[j])].spend(-steps[j].Cost)
		}
		return false
	}
	engine.Decide(op, steps)
	return true
}

func (a *account) spend(tokens int64) {
	a.loan.unspent -= tokens
	a.demand += tokens
}

// covers reports whether the loan pays for s, and sets the step's level to one that admits it.
func (a *account) covers(s *engine.Step, now moment) bool {
	rate := &a.limit.Rate
	age, fresh := now.since(a.levelAt, loanLife)
	if !fresh || a.limit != s.Limit || a.loan.unspent < max(s.Cost, 1) || s.Ahead > 0 {
		return false
	}
	s.Level = a.level
	if s.Level.Advance(age / rule.Micro * rule.Micro); s.Keep > 0 && rate.Burst-s.Level.Used() < s.Keep+margin(rate) {
		return false
	}
	receipt := a.loan.receipt(rate)
	s.Level.Refund(a.loan.unspent, receipt)
	return s.Level.Now.Steady < receipt.Until
}

func (c *call) anyBatched() bool {
	return slices.ContainsFunc(c.steps, func(s engine.Step) bool { return s.Limit.Bucket.Batched })
}

// prepareLoans has c settle the loans on its keys. If the next call like it could be answered
// from loans, c also asks for new ones. prepareLoans reports whether c does either.
func (s *Server) prepareLoans(c *call) (involved bool) {
	if c.op == engine.Peek || !c.anyBatched() {
		return false
	}
	borrow := c.op.Draws() && !slices.ContainsFunc(c.steps, func(s engine.Step) bool { return !s.Limit.Bucket.Batched })
	s.loans.mu.Lock()
	defer s.loans.mu.Unlock()
	for i := range c.steps {
		if step, k, a := &c.steps[i], &c.keys[i], s.loans.accounts[codeOf(&c.steps[i])]; a != nil {
			k.settle, k.direct, a.loan = a.loan, a.onLoan || a.borrowing, loan{}
			a.demand, a.keep = min(a.demand+step.Cost, a.limit.Burst), max(a.keep, step.Keep)
			involved = involved || k.settle.tokens > 0
		}
	}
	for i := range slices.Backward(c.steps) { // the last step on a key sees what a batch leaves
		step, k, a := &c.steps[i], &c.keys[i], s.loans.accounts[codeOf(&c.steps[i])]
		rate := &step.Limit.Rate
		if borrow && a != nil && !a.borrowing && 2*step.Cost <= pool(rate) && a.left > a.keep+margin(rate) {
			k.want, k.keep = max(2*a.demand, 1), a.keep+margin(rate)
			a.borrowing, a.demand, involved = true, 0, true
		}
	}
	return involved
}

// recordLoans books what the store has said of c, if it answered.
func (s *Server) recordLoans(c *call, answered bool) {
	if !c.anyBatched() || c.writeBack {
		return
	}
	now := s.moment()
	s.loans.mu.Lock()
	defer s.loans.mu.Unlock()
	for i := range c.steps {
		a := s.loans.accounts[codeOf(&c.steps[i])]
		if a != nil && c.keys[i].want > 0 {
			a.borrowing = false
		}
		if !answered || !c.steps[i].Limit.Bucket.Batched {
			continue
		}
		switch step := &c.decided[i]; {
		case c.op.Draws():
			s.book(a, c, i, now)
		case c.op == engine.Peek && a != nil && a.loan.unspent > 0: // this server knows that it has not spent these
			step.Level.Refund(a.loan.unspent, a.loan.receipt(&step.Limit.Rate))
			step.Lent = max(step.Lent-a.loan.unspent, 0)
		}
	}
}

// book updates the account a, which may be nil, from step i of c. The caller holds s.loans.mu.
func (s *Server) book(a *account, c *call, i int, now moment) {
	step, name := &c.decided[i], c.keys[i].name
	var borrowed loan
	if c.borrowed != nil {
		borrowed = loan{step.Level.Now.Mono, c.borrowed[i], c.borrowed[i]}
	}
	if a == nil {
		if len(s.loans.accounts) >= maxAccounts {
			s.giveBack(step.Limit, step.Hash, name, borrowed)
			return
		}
		a = s.open(step, name)
	}
	if a.limit != step.Limit || borrowed.tokens > 0 {
		s.giveBack(a.limit, step.Hash, name, a.loan)
		a.limit, a.loan, a.level, a.levelAt = step.Limit, borrowed, step.Level, now
		a.level.Take(borrowed.tokens, 0)
	}
	a.left, a.onLoan = step.Limit.Burst-step.Level.Used(), step.Lent+borrowed.tokens > 0
	a.timer.Reset(accountLife)
}

func (s *Server) open(step *engine.Step, name string) *account {
	if s.loans.accounts == nil {
		s.loans.accounts = map[uint64]*account{}
	}
	a, hash, id := &account{limit: step.Limit, name: name, demand: step.Cost, keep: step.Keep}, step.Hash, codeOf(step)
	a.timer = time.AfterFunc(accountLife, func() {
		s.loans.mu.Lock()
		defer s.loans.mu.Unlock()
		if s.loans.accounts[id] == a {
			delete(s.loans.accounts, id)
		}
		if len(s.loans.accounts) == 0 {
			s.loans.accounts = nil // a map does not shrink
		}
		s.giveBack(a.limit, hash, a.name, a.loan)
		a.loan = loan{}
	})
	s.loans.accounts[id] = a
	return a
}

// giveBack settles a loan, if it is one, in the background. A loan that is not settled stays paid.
func (s *Server) giveBack(limit *engine.Limit, hash uint64, name string, l loan) {
	if l.tokens > 0 {
		c := &call{op: engine.Charge, story: new(story), writeBack: true}
		c.add(engine.Step{Limit: limit, Hash: hash}, storedKey{name: name, settle: l})
		go func() { _ = s.run(context.Background(), c) }()
	}
}
