#!/bin/sh
# Installs what the tests of run need: Python's venv module, Rust if there is
# none, and a real coding agent.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
cache=$here/../../.cache/run

missing=
/usr/bin/python3 -c 'import ensurepip' 2>/dev/null || missing=python3-venv
command -v cargo >/dev/null || missing="$missing cargo"
if [ -n "$missing" ]; then
	sudo=
	[ "$(id -u)" = 0 ] || sudo=sudo
	$sudo apt-get update
	# shellcheck disable=SC2086
	$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $missing
fi

if ! cmp -s "$here/package.json" "$cache/installed.json"; then
	mkdir -p "$cache"
	cp "$here/package.json" "$cache/package.json"
	(cd "$cache" && npm install --ignore-scripts --no-audit --no-fund --no-package-lock --silent)
	cp "$here/package.json" "$cache/installed.json"
fi
