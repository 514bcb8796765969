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

	// accountLife is how long after its last round trip an account returns its loan and closes. It
	// is less than the second for which the store is sure to remember a loan.
	accountLife = 750 * time.Millisecond

	// For fullRefundTime after a loan, all of its unspent tokens can be given back. After that they
	// are like any refund, and come back only as far as they have not refilled.
	fullRefundTime = 2 * time.Second

	// maxAccounts is the most keys that a server borrows for at once. Calls for further keys go to
	// the store.
	maxAccounts = 1 << 16
)

// loanPool returns the most that all servers together may have borrowed from a key, which is 1.25%
// of the burst. The limit can be exceeded by twice that: borrowed tokens may refill before they are
// spent, and the store assumes that open loans are unspent when it checks a call.
func loanPool(r *rule.Rate) int64 { return r.Burst / 80 }

// exactMargin returns how close a key may come to empty, or to a shed threshold, before borrowing
// stops and counting is exact.
func exactMargin(r *rule.Rate) int64 { return 2 * loanPool(r) }

// loans lets a server answer calls on batched buckets from tokens that it has borrowed. The store
// charges a loan when it is made, so nothing goes uncounted if the server dies.
type loans struct {
	mu       sync.Mutex
	accounts map[uint64]*account // by codeOf
}

// An account holds a server's loan on one batched key, and what it needs to size the next loan.
type account struct {
	limit *engine.Limit
	hash  uint64
	name  string
	timer *time.Timer

	loan      booking
	unspent   int64
	level     rule.Level // the key just after the loan
	levelAt   moment
	borrowing bool // a call that asks for a loan is under way

	demand int64 // tokens asked for since the last loan
	keep   int64 // the highest shed threshold seen

	left, onLoan int64 // as of the last reply: the key's remaining tokens, and those on loan to any server
}

// A booking identifies a loan to the store: when it was made, and how many tokens it had.
type booking struct{ madeAt, tokens int64 }

// receipt returns the receipt with which the loan's unspent tokens are refunded.
func (a *account) receipt() rule.Receipt {
	r, madeAt, receipt := &a.limit.Rate, a.loan.madeAt, rule.Unconditional
	if r.Window {
		_, receipt.Until = windowAt(r, madeAt)
	} else {
		receipt.Until = max(a.level.State().Full, madeAt+int64(fullRefundTime)+r.Span(a.unspent))
	}
	return receipt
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
	a.unspent -= tokens
	a.demand += tokens
}

// covers reports whether the loan can pay for s. If so, it has set the step's level to one that
// admits s.
func (a *account) covers(s *engine.Step, now moment) bool {
	rate := &a.limit.Rate
	age, fresh := now.since(a.levelAt, loanLife)
	if !fresh || a.limit != s.Limit || a.unspent < max(s.Cost, 1) || s.Ahead > 0 {
		return false
	}
	s.Level = a.level
	if s.Level.Advance(age / rule.Micro * rule.Micro); s.Keep > 0 && rate.Burst-s.Level.Used() < s.Keep+exactMargin(rate) {
		return false
	}
	s.Level.Refund(a.unspent, rule.Unconditional)
	return s.Level.InWindowOf(age)
}

func (c *call) anyBatched() bool {
	return slices.ContainsFunc(c.steps, func(s engine.Step) bool { return s.Limit.Bucket.Batched })
}

// loanCall returns a background call of one step, which borrows or returns tokens of the account's
// key.
func (a *account) loanCall(op engine.Op, step engine.Step, loan booking) *call {
	c := &call{op: op, trace: new(trace), loan: loan, background: true}
	step.Hash = a.hash
	c.add(step, storeKey{name: a.name})
	return c
}

// endLoan ends the account's loan, if it has one, and appends the call that returns the unspent
// tokens.
func (a *account) endLoan(loanCalls []*call) []*call {
	if a.loan.tokens > 0 {
		loanCalls = append(loanCalls, a.loanCall(engine.Refund, engine.Step{Limit: a.limit, Cost: a.unspent, Receipt: a.receipt()}, a.loan))
		a.onLoan, a.loan, a.unspent = max(a.onLoan-a.loan.tokens, 0), booking{}, 0
	}
	return loanCalls
}

// borrow appends a call that asks for a loan, if one is worth having. due is the tokens that the
// current call is about to take from the key.
func (a *account) borrow(loanCalls []*call, step *engine.Step, due int64) []*call {
	rate := &step.Limit.Rate
	// Ask for at most half of what is left in the pool, so that the next server gets some too.
	tokens, keep := min(max(2*a.demand, 1), (loanPool(rate)-a.onLoan+1)/2), a.keep+exactMargin(rate)+due
	if a.borrowing || 2*step.Cost > loanPool(rate) || a.left <= keep || tokens <= 0 {
		return loanCalls
	}
	a.borrowing, a.demand = true, 0
	return append(loanCalls, a.loanCall(engine.Each, engine.Step{Limit: step.Limit, Cost: tokens, Keep: keep}, booking{tokens: tokens}))
}

// startLoans returns the loans on the keys of c to the store. If the next call like c could be
// answered from loans, it also asks for new ones. It starts those calls ahead of c, and returns
// them for finishLoans.
func (s *Server) startLoans(c *call) (loanCalls []*call) {
	if c.op == engine.Peek || !c.anyBatched() {
		return nil
	}
	borrow := c.op.Draws() && !slices.ContainsFunc(c.steps, func(s engine.Step) bool { return !s.Limit.Bucket.Batched })
	due := map[*account]int64{}
	s.loans.mu.Lock()
	for i := range c.steps {
		if step, a := &c.steps[i], s.loans.accounts[codeOf(&c.steps[i])]; a != nil {
			a.demand, a.keep = min(a.demand+step.Cost, a.limit.Burst), max(a.keep, step.Keep)
			loanCalls, due[a] = a.endLoan(loanCalls), due[a]+step.Cost
		}
	}
	for i := range c.steps {
		if a := s.loans.accounts[codeOf(&c.steps[i])]; a != nil && borrow && c.storeKeys[i].under == nil {
			loanCalls = a.borrow(loanCalls, &c.steps[i], due[a])
		}
	}
	s.loans.mu.Unlock()
	s.start(loanCalls)
	return loanCalls
}

// finishLoans waits for the calls of startLoans, and records the loans that they bring. If ctx has
// already ended, it does so in the background.
func (s *Server) finishLoans(ctx context.Context, loanCalls []*call) {
	if len(loanCalls) > 0 && ctx.Err() != nil {
		go s.finishLoans(context.Background(), loanCalls)
		return
	}
	for _, c := range loanCalls {
		if c.op == engine.Refund {
			_ = s.finish(context.Background(), c) // which records what it fails to send
		} else {
			s.receive(c, s.link.Wait(context.Background(), &c.job) == nil)
		}
	}
}

// receive records the loan that c asked for, if the store granted it.
func (s *Server) receive(c *call, answered bool) {
	now := s.moment()
	s.loans.mu.Lock()
	defer s.loans.mu.Unlock()
	a := s.loans.accounts[codeOf(&c.steps[0])]
	if a != nil {
		a.borrowing = false
	}
	if !answered || c.decided[0].Taken == 0 {
		return
	}
	step := &c.decided[0]
	if a == nil {
		a = s.openAccount(step, c.storeKeys[0].name)
	}
	s.endLoanNow(a)
	a.limit, a.loan, a.unspent, a.level, a.levelAt = step.Limit, booking{step.Level.Now.Mono, step.Taken}, step.Taken, step.Level, now
	a.timer.Reset(accountLife)
}

// updateAccounts updates the accounts from the store's reply to c. It also corrects the levels of
// c, so that tokens which this server has borrowed and not spent are reported as available.
func (s *Server) updateAccounts(c *call) {
	if !c.anyBatched() || c.op > engine.Peek {
		return
	}
	s.loans.mu.Lock()
	defer s.loans.mu.Unlock()
	for i := range c.decided {
		step := &c.decided[i]
		a := s.loans.accounts[codeOf(step)]
		if a == nil && c.op.Draws() && step.Limit.Bucket.Batched && len(s.loans.accounts) < maxAccounts {
			a = s.openAccount(step, c.storeKeys[i].name)
		}
		if a == nil || step.Origin != engine.Home {
			continue
		}
		if c.op.Draws() {
			a.left, a.onLoan = step.Limit.Burst-step.Level.Used(), step.Lent
			a.timer.Reset(accountLife)
		}
		if a.unspent == 0 || a.limit != step.Limit || step.Level.Now.Mono < a.loan.madeAt {
			continue
		}
		if step.Level.Now.Mono == a.loan.madeAt { // only the levels can show which came first
			if a.level.UsesMoreThan(&step.Level) {
				continue
			}
			a.level = step.Level
		}
		step.Level.Refund(a.unspent, a.receipt())
		step.Lent = max(step.Lent-a.unspent, 0)
	}
}

func (s *Server) openAccount(step *engine.Step, name string) *account {
	if s.loans.accounts == nil {
		s.loans.accounts = map[uint64]*account{}
	}
	a, code := &account{limit: step.Limit, hash: step.Hash, name: name, demand: step.Cost, keep: step.Keep}, codeOf(step)
	a.timer = time.AfterFunc(accountLife, func() {
		s.loans.mu.Lock()
		defer s.loans.mu.Unlock()
		if s.loans.accounts[code] == a {
			delete(s.loans.accounts, code)
		}
		if len(s.loans.accounts) == 0 {
			s.loans.accounts = nil // a map does not shrink
		}
		s.endLoanNow(a)
	})
	s.loans.accounts[code] = a
	return a
}

// endLoanNow returns the account's loan to the store in the background, if it has one.
func (s *Server) endLoanNow(a *account) {
	for _, c := range a.endLoan(nil) {
		go func() { _ = s.run(context.Background(), c) }()
	}
}
