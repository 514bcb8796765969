#!/usr/bin/env bash
# Runs the tests of every module, on real Redis, Valkey and PostgreSQL servers. Arguments, such as -race,
# go to "go test". Only the tests that need nginx, Chromium or PgBouncer may skip; compat.sh runs those.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/servers.sh

# The number of cases that each property test tries. .ci/run asks for more.
export RAPID_CHECKS=${RAPID_CHECKS:-25}

# The stores' tests take longest, so they start first. They often wait, so more packages than cores can run at once.
go test -p 4 "$@" ./redisstore ./sqlstore work
