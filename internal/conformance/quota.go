package conformance

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit"
)

var quotas = []func(*world){
	aDecisionGivesTheFiguresOfEachKey,
	aQuotaShowsADebtAndTheEndOfAnUnusedWindow,
}

func aDecisionGivesTheFiguresOfEachKey(w *world) {
	perSecond, perDay := ratelimit.PerSecond(5), ratelimit.PerDay(1000).FixedWindow()
	second, daily := w.key("second", perSecond), w.key("day", perDay)
	trial, free := w.key("trial", perSecond, ratelimit.Shadow()), w.key("free", ratelimit.Unlimited)
	want := []ratelimit.Quota{
		{Bucket: "second", Limit: perSecond, Used: 4, Remaining: 1, Reset: 800 * ms},
		{Bucket: "day", Limit: perDay, Used: 7, Remaining: 993, Reset: 16 * time.Hour},
	}
	w.Equal(want, w.passes(trial, second.Cost(3), free, daily.Cost(7), second).Quotas())
	w.Equal(want, w.refused(200*ms, second.Cost(2), daily).Quotas(), "after the refusing bucket too")
	d, err := w.Peek(context.Background(), second, daily)
	w.NoError(err)
	w.Equal(want, d.Quotas())
	w.Equal(want[1:], w.batch(second, daily.Cost(0))[1].Quotas())
	w.Empty(w.passes(trial, free).Quotas())
}

func aQuotaShowsADebtAndTheEndOfAnUnusedWindow(w *world) {
	limit := ratelimit.PerMinute(10).FixedWindow()
	b := w.Bucket("b", limit)
	w.wait(20 * sec)
	w.NoError(w.Charge(context.Background(), b.For("debtor").Cost(13)))
	w.Equal([]ratelimit.Quota{
		{Bucket: "b", Limit: limit, Used: 13, Remaining: 0, Reset: 100 * sec},
		{Bucket: "b", Limit: limit, Used: 0, Remaining: 10, Reset: 40 * sec},
	}, w.passes(b.For("debtor").Cost(0), b.For("new").Cost(0)).Quotas())
	w.Zero(w.passes(b.For("new").Cost(0)).Reset)
}
