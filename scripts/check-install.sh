#!/usr/bin/env bash
# Checks the library as a new user meets it. It builds and vets for other systems.
# The README's first program builds and limits in a fresh module, through a replace
# and from a local git URL, and compiles nothing else but the standard library and
# golang.org/x. The script needs go, git and curl.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
cd "$root"
export GOWORK=off
module=$(go list -m)
PATH=$(go env GOROOT)/bin:$PATH # the toolchain that go.mod chose, outside the checkout too

tmp=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server" 2>/dev/null; chmod -R u+w "$tmp"; rm -rf "$tmp"' EXIT

fail() {
	echo "check-install: $*" >&2
	exit 1
}

free_addr() {
	cat >"$tmp/addr.go" <<-'GO'
		package main

		import ("fmt"; "net")

		func main() {
			ln, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil { panic(err) }
			fmt.Println(ln.Addr())
		}
	GO
	go run "$tmp/addr.go"
}

# new_module makes and enters a module that holds the README's first program.
new_module() {
	mkdir "$tmp/$1"
	cd "$tmp/$1"
	awk '{ sub(/\r$/, "") } inside && /^```/ { exit } inside { print } /^```go$/ { inside = 1 }' "$root/README.md" >main.go
	grep -q '^package main$' main.go || fail "the first go block of README.md is not a package main"
	grep -qF '"127.0.0.1:8080"' main.go || fail "the README's first program does not listen on 127.0.0.1:8080"
	go mod init example.com/hello 2>/dev/null
}

# check_program builds the program here, and calls it until it refuses.
check_program() {
	local foreign addr statuses
	foreign=$(go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}' . |
		awk -v own="$module" '$0 != own && !/^golang\.org\/x\// && !seen[$0]++')
	[ -z "$foreign" ] || fail "the root package compiles other modules: $foreign"

	addr=$(free_addr)
	sed -i.orig "s/127\.0\.0\.1:8080/$addr/g" main.go
	go build -o hello .
	./hello 2>log &
	server=$!
	statuses=$(curl -q --silent --noproxy '*' --retry 10 --retry-connrefused --output /dev/null --write-out '%{http_code}' "http://$addr/") ||
		fail "the program does not answer: $(cat log)"
	[ "$statuses" = 200 ] || fail "the first request got $statuses, not 200"
	statuses=$(curl -q --silent --noproxy '*' --output /dev/null --write-out '%{http_code}\n' "http://$addr/?[1-300]")
	grep -qx 429 <<<"$statuses" || fail "none of 300 requests got a 429"
	kill "$server"
	wait "$server" 2>/dev/null || true
	server=
	echo "ok: $1: $(grep -cx 429 <<<"$statuses") of 301 requests got a 429"
}

for target in windows/amd64 darwin/arm64 linux/386; do
	GOOS=${target%/*} GOARCH=${target#*/} go build ./... || fail "the library does not build for $target"
	GOOS=${target%/*} GOARCH=${target#*/} go vet ./... || fail "the library does not vet for $target"
	echo "ok: builds and vets for $target"
done

new_module replace
go mod edit -require "$module@v0.0.0" -replace "$module=$root"
go mod tidy
check_program "through a replace"

# The repository is a snapshot of the working tree, so uncommitted changes are checked
# too. Git may use no network, and the module goes into a cache that is thrown away;
# other modules come from the usual cache, or else the usual proxy.
new_module git
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_ALLOW_PROTOCOL=file
snapshot() { git -C "$root" --git-dir="$tmp/library.git" --work-tree=. -c user.name=check -c user.email=check@example.com "$@"; }
git init --quiet --bare --initial-branch=main "$tmp/library.git"
snapshot add --all
snapshot commit --quiet --message snapshot
GOPROXY="file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)"
export GOPROXY GOMODCACHE="$tmp/modcache" GOPRIVATE="$module" GONOPROXY="$module"
GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$tmp/library.git.insteadOf" GIT_CONFIG_VALUE_0="https://$module" \
	go get "$module@main"
check_program "from a local git URL"
