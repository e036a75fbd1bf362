#!/bin/sh
# Prints deepmount's licence, then those of the code that is compiled into it.
set -eu
cd "$(dirname "$0")/.."
cat LICENSE
{
	echo "Go $(go env GOROOT)"
	go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' . | sort -u
	for dir in internal/app/inspector/static/lib/*; do echo "${dir##*/} $dir"; done
} | while read -r name dir; do
	for file in "$dir"/LICEN[CS]E* "$dir"/NOTICE* "$dir"/COPYING*; do
		[ -f "$file" ] || continue
		printf '\n---- %s ----\n\n' "$name"
		cat "$file"
	done
done
