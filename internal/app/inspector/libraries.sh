#!/bin/sh
# Fills static/lib with the published builds of the page's libraries, unchanged.
# To upgrade one, change its version and its digest (npm view NAME dist.integrity).
set -eu
lib=$(cd "$(dirname "$0")" && pwd)/static/lib
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# take DIRECTORY PACKAGE DIGEST FILE...
take() {
	directory=$lib/$1 archive=$(npm pack --silent "$2")
	if [ "sha512-$(openssl dgst -sha512 -binary "$archive" | openssl base64 -A)" != "$3" ]; then
		echo "$2 does not have the digest $3" >&2
		exit 1
	fi
	shift 3
	for file; do
		mkdir -p "$(dirname "$directory/$file")"
		tar -xzOf "$archive" "package/$file" >"$directory/$file"
	done
}

take highlight.js @highlightjs/cdn-assets@11.13.0 \
	sha512-MLjGCvvXhQmBPuCFA0UWl7FGwL8mAsHASG6XJ2PdEq2ZGy/bVwEZRejnUIWzvfbtxUFR0ULNYU0jaw6pHjYJPg== \
	LICENSE es/highlight.min.js es/languages/dockerfile.min.js
take jsdiff diff@10.0.1 \
	sha512-fWUzbsVHDNoW/++dd0s3nrRiidk2uU12VJYV+km5D1KrDmYeBytG2aNcdHQqB/M2dHGBtrKAV2/sFVCvk1392w== \
	LICENSE libesm/diff/array.js libesm/diff/base.js libesm/util/yield.js
