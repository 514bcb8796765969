#!/usr/bin/env bash
# Runs the tests of every module, on real Redis, Valkey and PostgreSQL servers. Arguments go to
# "go test". Only the tests that need nginx, Chromium or PgBouncer may skip; compat.sh runs those.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/servers.sh

go test -race "$@" work
# The race detector is too slow for ten million keys, and changes what allocates.
go test "$@" -run 'TenMillionKeys|Allocat' . ./metrics ./otellimit
