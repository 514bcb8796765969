// Package ratelimit limits the rate of calls to an HTTP server.
package ratelimit
