// Package ratelimit limits the rate of calls to an HTTP server, with exact token
// buckets and headers that tell clients the truth.
//
// One line limits each client address:
//
//	handler = ratelimit.PerIP(ratelimit.PerMinute(100))(handler)
//
// For more than that, four types work together. A [Limit] is a count per period
// and a burst. A [Limiter] owns the clock, the store and the headers. A
// [Bucket], declared once on a limiter, applies a limit to each key. A [Draw] asks a
// bucket for tokens, and one call may make several:
//
//	l := ratelimit.New()
//	ip := l.Bucket("ip", ratelimit.PerMinute(6000))
//	send := l.Bucket("send", ratelimit.PerSecond(50).WithBurst(100))
//
//	ok := send.Allow(key)                                  // with no HTTP
//	d, err := l.Take(ctx, ip.For(addr), send.For(key))     // the same, with a Decision
//	ok = l.Admit(w, r, send.For(key).Cost(3))              // in a handler
//	h = l.Middleware(ip.By(l.ClientIP), send.By(keyID))(h) // in front of one
//
// A refusal is a decision, not an error. A mistake in set-up code panics at once,
// with how to mend it. Values from outside the program return errors, and nothing
// panics while serving.
//
// # Where to look
//
//   - Near a ceiling: [Draw.ShedBelow], [Draw.HoldUpTo] and [Limiter.TakeBatch].
//   - Plans and quotas: [Draw.Under], [PerMonth], [Limit.From], [Limit.In] and [WarnAt].
//   - Other kinds of limit: [Limit.SlidingWindow] and [AtOnce].
//   - Logins and bad keys: [Limiter.CountAttempts], [Succeeded], [Lockout] and [Limiter.CountUnauthorized].
//   - Usage pages and headers of your own: [Decision.Quotas] and [Limiter.Decide].
//   - Behind a proxy: [WithTrustedProxies].
//   - While running: [Bucket.SetOverrides], [Bucket.Override], [Limiter.Peek], [Limiter.Charge],
//     [WithObserver] and [WithAlert], and the packages admin, limitfile, metrics and otellimit.
//   - A gRPC server: package grpclimit.
//   - A notification API: [DefaultPolicy] and [DefaultSizeLimits].
//   - Many servers: [WithStore], [InOutage] and the packages redisstore and sqlstore.
//   - Tests: [WithClock], or testing/synctest.
package ratelimit
