#!/usr/bin/env bash
# Writes to dist/ a wheel and a tarball that run on glibc 2.28. It needs micromamba, and CUDA's headers.
set -euo pipefail
cd "$(dirname "$0")/../.."

tools=${XDG_CACHE_HOME:-~/.cache}/ingot/release-tools
cmake/install-dependencies.sh
if [[ ! -x $tools/bin/auditwheel ]]; then
  micromamba create -q -y -p "$tools" -c conda-forge python=3.11 pip sysroot_linux-64=2.28 patchelf
  "$tools/bin/python" -m pip install -q --root-user-action=ignore auditwheel
fi
sysroot=$tools/x86_64-conda-linux-gnu/sysroot
export PATH=$PATH:$tools/bin

rm -rf dist build-release
"$tools/bin/python" -m pip wheel -q --no-deps -w build-release/wheel . \
  -C build-dir=build-release -C "cmake.define.INGOT_SYSROOT=$sysroot"
"$tools/bin/auditwheel" repair --only-plat --plat manylinux_2_28_x86_64 -w dist build-release/wheel/*.whl

rm -rf build-release
cmake -S . -B build-release -G Ninja -DINGOT_TESTS=OFF "-DINGOT_SYSROOT=$sysroot" \
  "-DPython3_EXECUTABLE=$tools/bin/python" >/dev/null
cmake --build build-release --target package >/dev/null
mv build-release/*.tar.gz dist
(cd dist && sha256sum -- * | tee SHA256SUMS)
