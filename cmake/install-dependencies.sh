#!/usr/bin/env bash
# Installs what building ingot needs on Debian 12 or Ubuntu 24.04, and any packages named as arguments.
# It changes nothing, and needs no privileges, when all are there.
set -euo pipefail

packages=(
  ccache cmake ninja-build clang-19 lld-19 llvm-19-dev libclang-19-dev liblld-19-dev libclang-rt-19-dev
  libpolly-19-dev libprotozero-dev libcli11-dev libfmt-dev libspdlog-dev libssl-dev libxxhash-dev libzstd-dev
  nlohmann-json3-dev zlib1g-dev doctest-dev python3-dev "$@"
)

if ! command -v dpkg-query >/dev/null; then
  echo "This script needs Debian or Ubuntu. Elsewhere, install the equivalents of: ${packages[*]}" >&2
  exit 1
fi

# The C and C++ headers for --cpu arm64.
[[ $(. /etc/os-release && echo "$ID") == ubuntu ]] && gcc=13 || gcc=12
[[ $(uname -m) == aarch64 ]] || packages+=("libstdc++-$gcc-dev-arm64-cross")

missing=()
for package in "${packages[@]}"; do
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

echo "Installing ${missing[*]}" >&2
apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3)
((EUID == 0)) || apt=(sudo "${apt[@]}")
# An unrelated repository that is out of reach must not stop the installation.
"${apt[@]}" update || true
"${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
