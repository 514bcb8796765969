#!/usr/bin/env bash
# Makes the modules that users import require the root module at HEAD. A replace
# does not reach users, so run this, and commit, after a commit that changes what
# those modules use of the root.
set -euo pipefail
cd "$(dirname "$0")/.."

root=$(GOWORK=off go list -m)
version=v0.0.0-$(TZ=UTC git show --no-patch --date=format-local:%Y%m%d%H%M%S --abbrev=12 --format=%cd-%h HEAD)
for module in $(go list -m -f '{{.Dir}}'); do
	if grep -q "$root v" "$module/go.mod"; then
		go -C "$module" mod edit -require "$root@$version"
	fi
done
