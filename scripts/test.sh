#!/usr/bin/env bash
# Runs the tests of every module, on real Redis, Valkey and PostgreSQL servers. Arguments, such as -race,
# go to "go test". Only the tests that need nginx, Chromium or PgBouncer may skip; compat.sh runs those.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/servers.sh

# The stores' tests spend most of their time waiting, so more packages than cores can run at once.
go test -p 4 "$@" work
