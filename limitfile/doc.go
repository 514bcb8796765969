// Package limitfile sets the limits and overrides of a limiter's buckets from a file
// of YAML or JSON:
//
//	catalog: 3000/min
//	playback:
//	  limit: 10800/min
//	  overrides:
//	    acme: 30000/min
//	    monitoring: unlimited
//
// [Load] applies the file once, and [Watch] applies it each time that it changes. The
// command checklimits, in this module, checks a file without running the program.
//
// Each name at the top is a bucket that the program has declared, and each limit is
// in the form that [ratelimit.ParseLimit] reads. Keys are always text, even 007 or no.
// A file may have up to 16 MiB, counted with its aliases written out.
//
// The file decides both the limit and the overrides of a bucket that it names. If it
// gives no limit the declared one applies, and if it gives no overrides there are none.
// A bucket that the file no longer names goes back to its declared limit, with no
// overrides. Other buckets keep whatever the program has set.
//
// A limiter has one file at a time: a second file takes the place of the first.
package limitfile
