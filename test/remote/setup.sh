#!/bin/sh
# Installs what the sandbox tests need: bubblewrap and BusyBox for the stand-ins,
# and the vendors' own JavaScript SDKs, which are run against them.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
cache=$here/../../.cache/remote

if ! command -v bwrap >/dev/null || [ ! -x /usr/bin/busybox ]; then
	sudo=
	[ "$(id -u)" = 0 ] || sudo=sudo
	$sudo apt-get update
	$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y bubblewrap busybox
fi

if ! cmp -s "$here/package.json" "$cache/installed.json"; then
	mkdir -p "$cache"
	cp "$here/package.json" "$cache/package.json"
	(cd "$cache" && npm install --ignore-scripts --no-audit --no-fund --no-package-lock --silent)
	cp "$here/package.json" "$cache/installed.json"
fi
