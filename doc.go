// Package ratelimit limits the rate of calls to an HTTP server, with exact token
// buckets and headers that tell clients the truth.
//
// One line limits each client address:
//
//	handler = ratelimit.PerIP(ratelimit.PerMinute(100))(handler)
//
// # Buckets, keys and draws
//
// A [Limiter] owns the settings, and a program mostly has one. On it you declare each [Bucket], with a
// name and a [Limit]. A bucket keeps a supply of tokens for each key, which is a string such as an
// address or a customer's ID. The limit says how fast the tokens come back, and its burst is the
// most that a key can have. A key that has that many is full, and every key starts full.
//
//	l := ratelimit.New()
//	ip := l.Bucket("ip", ratelimit.PerMinute(6000))
//	send := l.Bucket("send", ratelimit.PerSecond(50).WithBurst(100))
//
// A [Draw] asks for tokens from one key of one bucket. A call has one or more draws, and is admitted
// only if all of them get their tokens. There are four ways to make one:
//
//	ok := send.Allow(id)                                   // with no HTTP
//	d, err := l.Take(ctx, ip.For(addr), send.For(id))      // the same, with a Decision
//	ok = l.Admit(w, r, send.For(id).Cost(3))               // in a handler
//	h = l.Middleware(ip.By(l.ClientIP), send.By(keyID))(h) // in front of a handler
//
// A refusal is a [Decision], not an error. A mistake in set-up code panics at once, with a message
// that says how to mend it. A bad value from outside the program gives an error, and nothing
// panics while serving.
//
// # Where to look
//
//   - When tokens run short: [Draw.ShedBelow], [Draw.HoldUpTo] and [Limiter.TakeBatch].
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
