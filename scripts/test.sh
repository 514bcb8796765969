#!/usr/bin/env bash
# Runs the library's tests, on real Redis and Valkey servers, and skips none.
# Arguments go to "go test".
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/servers.sh
export RATELIMIT_NO_SKIP=1

go test -race "$@" ./...
# The race detector is too slow for this test's full size.
go test "$@" -run TenMillionKeys .
