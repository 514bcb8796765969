# shellcheck shell=bash
# Source this to put Redis, Valkey and PostgreSQL on PATH. What is missing is installed:
# conda-forge's build into .tools/ if there is a conda client, or else Debian's.

tools=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.tools

# have reports whether a program is on PATH, or where its package puts it.
have() {
	local program=$1 package=$2 dir
	command -v "$program" >/dev/null && return
	for dir in "$tools/$package/bin" /usr/lib/"$package"/*/bin; do
		[ -x "$dir/$program" ] && PATH=$PATH:$dir && return
	done
	return 1
}

need() {
	local program=$1 package=$2 conda sudo
	have "$program" "$package" && return
	echo "installing $package" >&2
	conda=$(command -v micromamba || command -v mamba || command -v conda || true)
	# Root's tests run PostgreSQL as the user nobody, who may not be able to reach .tools/.
	[ "$package" = postgresql ] && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null && conda=
	if [ -n "$conda" ]; then
		"$conda" create -q -y -p "$tools/$package" --override-channels -c conda-forge "$package" >&2 || true
	elif command -v apt-get >/dev/null; then
		sudo=$([ "$(id -u)" = 0 ] || echo sudo)
		{ $sudo apt-get update -q && $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends "$package"; } >&2 || true
	fi
	if ! have "$program" "$package"; then
		echo "$package could not be installed. Put $program on PATH, or install micromamba" \
			"(Debian has valkey-server from version 13), and run this again." >&2
		exit 1
	fi
}

need redis-server redis-server
need valkey-server valkey-server
need initdb postgresql
export PATH
