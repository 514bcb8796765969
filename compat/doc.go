// Package compat tests the library with the routers, proxies, browsers and clients
// that it is used with. It is a module of its own, so that they stay out of the
// library's go.mod. Its router recipes are those of docs/routers.md.
// It also has the soak, which needs every store.
//
// A test skips if a program that it needs is missing, or fails if RATELIMIT_NO_SKIP
// is set. The script scripts/compat.sh installs the programs and runs everything.
package compat
