# shellcheck shell=bash
# Source this to put redis-server and valkey-server on PATH. What is missing is
# installed: conda-forge's build into .tools/ if there is a conda client, or else
# Debian's.

tools=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.tools

for server in redis-server valkey-server; do
	PATH=$PATH:$tools/$server/bin
	command -v $server >/dev/null && continue
	echo "installing $server" >&2
	if conda=$(command -v micromamba || command -v mamba || command -v conda); then
		"$conda" create -q -y -p "$tools/$server" --override-channels -c conda-forge $server >&2 || true
	elif command -v apt-get >/dev/null; then
		sudo=$([ "$(id -u)" = 0 ] || echo sudo)
		{ $sudo apt-get update -q && $sudo apt-get install -q -y --no-install-recommends $server; } >&2 || true
	fi
	if ! command -v $server >/dev/null; then
		echo "$server could not be installed. Put it on PATH, or install micromamba" \
			"(Debian has valkey-server from version 13), and run this again." >&2
		exit 1
	fi
done
export PATH
