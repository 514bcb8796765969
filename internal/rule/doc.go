// Package rule is the arithmetic of one key under one limit. It is exact, and has no clock and no
// store: a stored [State], a [Rate] and a [Time] go in, and a new state comes out.
//
// Start reading at [Level], and its methods Load, Wait, Take and State.
//
//   - A rate ([Rate]) is a limit prepared for arithmetic.
//   - A tick is a rate's unit of time. For continuous refill it is the smallest time that the store
//     can count, and for a fixed window it is the whole period. So the same arithmetic serves both.
//   - A span is a number of tokens, expressed as the ticks that they take to come back. It is
//     rounded up to whole ticks, and its slack is the exact amount of the rounding.
//   - A state ([State]) is what is stored for a key: mainly the time at which it will be full.
//   - A level ([Level]) is a state as of one instant, ready for a call to read and change.
//   - Figures ([Figures]) are what a decision keeps of a level. A receipt ([Receipt]) is made from
//     them, and bounds a refund.
//   - A lot ([Lot]) is a number of tokens that come back together.
//   - A penalty ([Penalty]) records a key's lockout and breaches.
//
// Calendar windows, sliding windows, calls in flight and lockouts each have a file of their own.
// The stored*.go files encode states for a shared store. Durations and times are int64 nanoseconds.
package rule
