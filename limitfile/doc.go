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
// Each top-level name is a bucket that the program has declared. Each limit is in the form that
// [ratelimit.ParseLimit] reads. Keys are always read as text, even 007 or no. A file may be up to
// 16 MiB long, counting each YAML alias as the text that it stands for.
//
// When the file names a bucket, it sets both that bucket's limit and its local overrides. If the
// entry has no limit, the bucket gets the limit that it was declared with. If the entry has no
// overrides, the bucket has none. When an entry is removed from the file, its bucket goes back to the
// declared limit, with no overrides. Other buckets keep whatever the program has set.
//
// A limiter has one file at a time, so loading a second file replaces the first.
package limitfile
