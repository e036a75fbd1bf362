#!/usr/bin/env bash
# Installs what the tests and benchmarks need, on Debian or Ubuntu. It expects
# Go, Python 3.11+ and Node.js 20+, and does nothing where all is there.
# Its arguments are more packages to install.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(
  attr bubblewrap chromium curl fio fish fuse3 gcc git groff-base inotify-tools mergerfs
  openssl pgbouncer postgresql python3 python3-venv rclone ripgrep sqlite3 stress-ng util-linux vim zsh
)
missing=()
for package in "${packages[@]}" "$@"; do
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
done
if ((${#missing[@]})); then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
fi

lint=v2.15.0
if ! .cache/bin/golangci-lint version 2>/dev/null | grep -qF "${lint#v}"; then
  GOBIN=$PWD/.cache/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$lint"
fi

for script in test/*/setup.sh; do
  bash "$script"
done
