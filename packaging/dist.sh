#!/bin/sh
# Usage: dist.sh [ARCH...]
# For each architecture (default: amd64 and arm64), writes a static Linux binary, a .deb,
# a wheel and an npm tarball to $DIST (default: dist/). Needs Go, Python, npm and dpkg-deb.
set -eu
cd "$(dirname "$0")/.."
[ $# -gt 0 ] || set -- amd64 arm64
mkdir -p "${DIST:=dist}"
dist=$(cd "$DIST" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

packaging/build.sh "$work/host"
version=$("$work/host" --version | grep -Eo '[0-9]+\.[0-9]+\.[0-9]+' | head -n 1)
python3 -m venv "$work/venv"
make -s -C clients/js node_modules

for arch; do
	case $arch in
	amd64) cpu=x64 ;;
	arm64) cpu=arm64 ;;
	*) echo "dist.sh: unknown architecture $arch: choose amd64 or arm64" >&2 && exit 2 ;;
	esac
	export GOOS=linux GOARCH="$arch"

	binary=$dist/deepmount-$version-linux-$arch
	packaging/build.sh "$binary"
	packaging/deb.sh "$binary" "$arch" "$version" "$work/host" "$dist"
	"$work/venv/bin/pip" wheel --quiet --disable-pip-version-check --no-deps -w "$dist" clients/python

	# The platform goes into the packed package.json, so that npm refuses a wrong one.
	(cd clients/js && npm pack --loglevel=error --pack-destination "$work" >/dev/null)
	tar -xzf "$work/deepmount-$version.tgz" -C "$work"
	(cd "$work/package" && npm pkg set 'os[0]=linux' "cpu[0]=$cpu" && npm pkg delete scripts devDependencies)
	tar -czf "$dist/deepmount-$version-linux-$cpu.tgz" -C "$work" --owner=0 --group=0 package
	rm -r "$work/package"
done

cd "$dist"
sha256sum deepmount[-_]"$version"[-_]* | tee SHA256SUMS
