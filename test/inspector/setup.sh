#!/bin/sh
# Installs the browser's driver, and the checkers for the inspector's scripts.
set -eu
cd "$(dirname "$0")"
if ! cmp -s package.json node_modules/.installed; then
	npm install --ignore-scripts --no-audit --no-fund --no-package-lock --silent
	cp package.json node_modules/.installed
fi
