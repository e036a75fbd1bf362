#!/bin/sh
# Installs apidiff, and the packages that the clients import.
set -eu
cd "$(dirname "$0")/../.."

apidiff=v0.0.0-20261121134650-e1094eeca1b5
if ! go version -m .cache/bin/apidiff 2>/dev/null | grep -qF "$apidiff"; then
	GOBIN=$PWD/.cache/bin go install "golang.org/x/exp/cmd/apidiff@$apidiff"
fi
make -s -C clients/python "$PWD/.cache/clients-python/installed"
make -s -C clients/js node_modules
