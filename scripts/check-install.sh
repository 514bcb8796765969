#!/usr/bin/env bash
# Checks the library as a new user meets it. It builds and vets for other systems.
# The README's program builds and limits in a fresh module, through a replace
# and from a local git URL, and compiles nothing else but the standard library and
# golang.org/x. Each other module that users import builds in both ways too. The script
# needs go, git and curl.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
cd "$root"
export GOWORK=off
module=$(go list -m)
integrations=(redisstore sqlstore metrics otellimit grpclimit limitfile)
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

# readme_block prints the README's first code block whose first line matches a pattern.
readme_block() {
	awk -v first="$1" '{ sub(/\r$/, "") } found && /^```/ { exit } fence && $0 ~ first { found = 1 } found { print } { fence = /^```/ }' "$root/README.md"
}

# new_module makes and enters a module that holds the README's program.
new_module() {
	mkdir "$tmp/$1"
	cd "$tmp/$1"
	readme_block '^package main$' >main.go
	grep -qF '"127.0.0.1:8080"' main.go || fail "the README has no program that listens on 127.0.0.1:8080"
	go mod init example.com/hello 2>/dev/null
}

# check_program builds the program here, compares its headers with the README's, and calls it until it refuses.
check_program() {
	local foreign addr send no_time statuses
	foreign=$(go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}' . |
		awk -v own="$module" '$0 != own && !/^golang\.org\/x\// && !seen[$0]++')
	[ -z "$foreign" ] || fail "the root package compiles other modules: $foreign"

	addr=$(free_addr)
	sed -i.orig "s/127\.0\.0\.1:8080/$addr/g" main.go
	go build -o hello .
	./hello 2>log &
	server=$!
	send=(curl -q --silent --noproxy '*' --request POST --header 'Authorization: Bearer demo-secret' --output /dev/null)
	"${send[@]}" --retry 10 --retry-connrefused --dump-header headers "http://$addr/send/all" || fail "the program does not answer: $(cat log)"
	no_time='s/\r$//; s/^\(X-Ratelimit-Reset:\).*/\1/'
	diff <(readme_block '^Ratelimit-' | sed "$no_time") <(grep Ratelimit- headers | sed "$no_time") || fail "the headers are not those in the README"
	statuses=$("${send[@]}" --write-out '%{http_code}\n' "http://$addr/send/all?[1-300]")
	grep -qx 429 <<<"$statuses" || fail "none of 300 requests got a 429"
	kill "$server"
	wait "$server" 2>/dev/null || true
	server=
	echo "ok: $1: $(grep -cx 429 <<<"$statuses") of 301 requests got a 429"
}

# check_integration builds a program that imports only the named module of the library.
# The rest of its arguments are the command that installs it.
check_integration() {
	local name=$1 way=$2
	shift 2
	mkdir "$tmp/$way-$name"
	cd "$tmp/$way-$name"
	go mod init example.com/hello 2>/dev/null
	printf 'package main\n\nimport _ "%s"\n\nfunc main() {}\n' "$module/$name" >main.go
	"$@"
	go mod tidy
	go build -o hello . || fail "$name does not build ($way); if the root module has changed, run scripts/pin.sh"
	echo "ok: $name builds ($way)"
}

for target in windows/amd64 darwin/arm64 linux/386; do
	for dir in . "${integrations[@]}"; do
		GOOS=${target%/*} GOARCH=${target#*/} go -C "$dir" vet ./... || fail "$dir does not build and vet for $target"
	done
	echo "ok: builds and vets for $target"
done

# Requiring the root must not raise the version of anything but these in a user's go.mod.
others=$(awk '/^(require |\t)[a-z]/ { print $1 == "require" ? $2 : $1 }' go.mod |
	grep -vE '^(golang\.org/x/|github\.com/benbjohnson/clock$|github\.com/stretchr/testify$|pgregory\.net/rapid$|go\.yaml\.in/yaml/v3$)' || true)
[ -z "$others" ] || fail "the root's go.mod requires more than golang.org/x and the test libraries: $others"

new_module replace
go mod edit -replace "$module=$root"
go mod tidy
check_program "through a replace"
for name in "${integrations[@]}"; do
	check_integration "$name" replace go mod edit -replace "$module=$root" -replace "$module/$name=$root/$name"
done

# The repository is this one with the working tree as one more commit, so uncommitted
# changes are checked too. Git may use no network, and the module goes into a cache that is thrown away;
# other modules come from the usual cache, or else the usual proxy.
new_module git
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_ALLOW_PROTOCOL=file
snapshot() { git -C "$root" --git-dir="$tmp/library.git" --work-tree=. -c user.name=check -c user.email=check@example.com "$@"; }
git clone --quiet --bare "$root" "$tmp/library.git"
snapshot update-ref refs/heads/main HEAD
snapshot symbolic-ref HEAD refs/heads/main
snapshot add --all
snapshot commit --quiet --allow-empty --message snapshot
GOPROXY="file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)"
export GOPROXY GOMODCACHE="$tmp/modcache" GOPRIVATE="$module" GONOPROXY="$module"
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$tmp/library.git.insteadOf" GIT_CONFIG_VALUE_0="https://$module"
go get "$module@main"
check_program "from a local git URL"
for name in "${integrations[@]}"; do
	# The module names an earlier commit of the root, which a checkout with no history lacks.
	pinned=$(awk -v root="$module" '$1 == root || $2 == root && $1 == "require" { print $NF }' "$root/$name/go.mod")
	if [ "$(git -C "$root" rev-list --count HEAD)" = 1 ]; then
		echo "skipped: $name from a git URL needs commit ${pinned##*-}, and this checkout has no history"
		continue
	fi
	check_integration "$name" git go get "$module/$name@main"
done
