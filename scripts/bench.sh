#!/usr/bin/env bash
# Times the library beside its peers and prints the tables of docs/performance.md.
# "-write ../docs/performance.md" updates that page, and -h lists the other flags.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/servers.sh

if ! command -v wrk >/dev/null; then
	sudo=$([ "$(id -u)" = 0 ] || echo sudo)
	$sudo apt-get update -q >&2
	$sudo apt-get install -q -y --no-install-recommends wrk >&2
fi
cd bench
go run . "$@"
