#!/bin/sh
# Usage: build.sh OUTPUT
# Builds the static binary that every package holds, for GOOS and GOARCH.
set -eu
mkdir -p "$(dirname "$1")"
output=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
cd "$(dirname "$0")/.."
CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags='-s -w' -o "$output" .
