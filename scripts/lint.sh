#!/usr/bin/env bash
# Runs gofmt, go vet and golangci-lint on every module, tests included.
set -euo pipefail
cd "$(dirname "$0")/.."

version=v2.15.0
lint=$PWD/.tools/golangci-lint-$version/golangci-lint
[ -x "$lint" ] || GOBIN=$(dirname "$lint") go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$version

unformatted=$(git ls-files -z --cached --others --exclude-standard '*.go' | xargs -0 gofmt -l)
if [ -n "$unformatted" ]; then
	printf 'gofmt would change:\n%s\n' "$unformatted" >&2
	exit 1
fi
# Each module is checked as its users get it, without the workspace.
for module in $(go list -m -f '{{.Dir}}'); do
	echo "linting $module"
	(cd "$module" && export GOWORK=off && go mod tidy -diff && go vet ./... && "$lint" run --allow-parallel-runners)
done
