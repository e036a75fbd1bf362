#!/usr/bin/env bash
# Unpacks Debian 11's kernel and bubblewrap into a directory, and builds an
# initramfs there. It installs QEMU, and nothing of the old release.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
cd "$1"

if ! type qemu-system-x86_64 cpio depmod >/dev/null 2>&1; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends qemu-system-x86 cpio kmod
fi

if [[ ! -d packages ]]; then
  mkdir -p apt/lists/partial apt/parts
  echo 'deb [arch=amd64] http://deb.debian.org/debian bullseye main' >apt/sources.list
  old=(-o "Dir::Etc::SourceList=$PWD/apt/sources.list" -o "Dir::Etc::SourceParts=$PWD/apt/parts"
    -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt" -o Dir::State::Status=/dev/null)
  apt-get "${old[@]}" update -qq
  kernel=$(apt-cache "${old[@]}" depends linux-image-amd64 | awk '/Depends/ { print $2 }')
  (cd apt && apt-get "${old[@]}" download -qq "$kernel" bubblewrap busybox-static)
  for package in apt/*.deb; do
    dpkg-deb -x "$package" apt/unpacked
  done
  mv apt/unpacked packages
  rm -r apt
fi

release=$(ls packages/lib/modules)
cp "packages/boot/vmlinuz-$release" vmlinuz
rm -rf initramfs
mkdir -p initramfs/modules
cp packages/bin/busybox packages/usr/bin/bwrap "$here/init" initramfs/
depmod -b packages "$release"
# Numbered, since they must be loaded in this order.
number=10
modprobe -d packages -S "$release" --show-depends -a virtio_pci 9pnet_virtio 9p fuse |
  awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
  while read -r module; do
    cp "$module" "initramfs/modules/$((number++)).ko"
  done
(cd initramfs && find . | cpio --quiet -o -H newc) >initrd
