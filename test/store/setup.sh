#!/bin/sh
# Installs what the store tests run against: PostgreSQL, PgBouncer, and the stock
# Deep Agents and LangGraph packages of both languages.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
cache=$here/../../.cache/store

if ! ls /usr/lib/postgresql/*/bin/initdb /usr/sbin/pgbouncer >/dev/null 2>&1; then
	sudo=
	[ "$(id -u)" = 0 ] || sudo=sudo
	$sudo apt-get update
	$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y postgresql pgbouncer
fi

mkdir -p "$cache/js"
if ! cmp -s "$here/requirements.txt" "$cache/requirements.txt"; then
	python3 -m venv "$cache/py"
	"$cache/py/bin/pip" install --quiet --disable-pip-version-check -r "$here/requirements.txt"
	cp "$here/requirements.txt" "$cache/requirements.txt"
fi
if ! cmp -s "$here/package.json" "$cache/package.json"; then
	cp "$here/package.json" "$cache/js/package.json"
	(cd "$cache/js" && npm install --no-audit --no-fund --no-package-lock --silent)
	cp "$here/package.json" "$cache/package.json"
fi
