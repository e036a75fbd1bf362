#!/bin/sh
# Usage: deb.sh BINARY ARCH VERSION HOST_BINARY OUTPUT_DIR
# HOST_BINARY runs on this machine, and writes the man page and the completions.
set -eu
binary=$1 arch=$2 version=$3 host=$4 output=$5
here=$(dirname "$0")
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
umask 022
chmod 755 "$root"

# Usage: save PATH COMMAND...
save() {
	file=$root/$1
	shift
	mkdir -p "$(dirname "$file")"
	"$@" >"$file"
}

install -D -m 755 "$binary" "$root/usr/bin/deepmount"
save usr/lib/systemd/user/deepmount@.service cat "$here/deepmount@.service"
save usr/share/bash-completion/completions/deepmount "$host" completion bash
save usr/share/zsh/vendor-completions/_deepmount "$host" completion zsh
save usr/share/fish/vendor_completions.d/deepmount.fish "$host" completion fish
save usr/share/doc/deepmount/copyright "$here/licenses.sh"
save usr/share/man/man1/deepmount.1 "$host" man
gzip -9n "$root/usr/share/man/man1/deepmount.1"

size=$(du -sk "$root" | cut -f1)
save DEBIAN/control cat <<CONTROL
Package: deepmount
Version: $version
Architecture: $arch
Maintainer: The deepmount authors
Installed-Size: $size
Depends: fuse3
Recommends: bubblewrap
Section: utils
Priority: optional
Description: mount an AI agent's workspace as a real directory
 A FUSE daemon that joins memory, disk, database and sandbox backends into one
 directory, shared by an agent's file tools, its commands and people.
CONTROL
dpkg-deb --build --root-owner-group -Zgzip "$root" "$output/deepmount_${version}_$arch.deb" >/dev/null
