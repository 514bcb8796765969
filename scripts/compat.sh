#!/usr/bin/env bash
# Runs the tests that need nginx, Chromium, curl or PgBouncer, and then checks that each module
# installs. A program that is missing is installed from Debian's packages.
set -euo pipefail

cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin # where Debian puts nginx and pgbouncer

missing=()
for program in nginx chromium curl git pgbouncer; do # each is its package's name too
	command -v "$program" >/dev/null || missing+=("$program")
done

if [ ${#missing[@]} -gt 0 ]; then
	as_root=(env DEBIAN_FRONTEND=noninteractive)
	[ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
	if ! command -v apt-get >/dev/null || ! command -v "${as_root[0]}" >/dev/null; then
		echo "compat: put these on PATH, then run this again: ${missing[*]} (installing them here needs apt-get, and root or sudo)" >&2
		exit 1
	fi
	echo "compat: installing ${missing[*]}"
	"${as_root[@]}" apt-get update -qq
	"${as_root[@]}" apt-get install -qq --no-install-recommends "${missing[@]}"
fi

RATELIMIT_NO_SKIP=1 go test -race -count=1 -run 'Nginx|APageOn|InABrowser|Curl' ./compat
. scripts/servers.sh
go test -race -count=1 -run PgBouncer ./sqlstore
scripts/check-install.sh
