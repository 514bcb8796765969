package token

// An Outcome is what a key is left with after Try.
type Outcome struct {
	Wait  int64 // until the draw has room; 0 if it was made
	Reset int64 // until the key is full
	used  span
}

// Try is a Level's Load, Wait and Take in one step that stays in registers, for
// a cost from 1 to the burst and a state that is under r alone.
func (r *Rate) Try(full, slack, cost int64, now Time) (newFull, newSlack int64, o Outcome) {
	t, into := r.clock(now)
	used, room, price := State{Full: full, Slack: slack, Rate: r}.used(t), r.allButOne, r.one
	if cost != 1 {
		room, price = r.span(r.Burst-cost, 0), r.span(cost, 0)
	}
	wait := r.wait(used.over(room), into, now)
	if wait == 0 {
		used = r.add(used, price)
	}
	return t - into + used.ticks*r.Tick, used.slack, Outcome{wait, r.wait(used.ticks, into, now), used}
}

// Left returns the whole tokens that are left after o.
func (r *Rate) Left(o Outcome) int64 { return r.left(o.used) }
