#!/usr/bin/env bash
# Tries the files in dist/ in a root that holds glibc 2.28 and Python, and no compiler. With --cuda it also installs
# the `cuda` extra, which is half a gigabyte, and compiles for a GPU.
set -euo pipefail
cd "$(dirname "$0")/../.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
micromamba create -q -y -p "$work/tools" -c conda-forge sysroot_linux-64=2.28 bubblewrap
micromamba create -q -y -p "$work/python" -c conda-forge python=3.11 pip libstdcxx
mkdir -p "$work/root/lib64" "$work/home"
cp -L "$work"/tools/*/sysroot/lib64/{ld-linux-x86-64,libc,libdl,libm,libpthread,librt,libutil}.so.* "$work/root/lib64"

wheel=(dist/*.whl)
[[ ${1:-} == --cuda ]] && extra='[cuda]' || extra=
"$work/python/bin/python" -m pip download -q -d "$work/home/wheels" --only-binary=:all: \
  --platform manylinux_2_28_x86_64 --platform manylinux_2_27_x86_64 --platform manylinux2014_x86_64 \
  --platform manylinux2010_x86_64 "${wheel[0]}$extra"
tar -xf dist/*.tar.gz -C "$work/home" --transform 's,^[^/]*,unpacked,'
cp tests/data/pt2/torch-2.13/mlp.{pt2,json} tests/data/onnx/affine.onnx cmake/release/check.py "$work/home"

# NumPy's wheel wants libstdc++, libgcc and zlib, as any distribution has them. The tarball gets none.
clean=("$work/tools/bin/bwrap" --bind "$work/root" / --bind "$work/home" /home --chdir /home --tmpfs /tmp
  --proc /proc --dev /dev --unshare-net --clearenv)
"${clean[@]}" unpacked/bin/ingot compile mlp.pt2 -o mlp.so
"${clean[@]}" unpacked/bin/ingot run mlp.so --input mlp.pt2

clean+=(--ro-bind "$work/python" /python)
cp -L "$work"/python/lib/{libstdc++.so.6,libgcc_s.so.1,libz.so.1} "$work/root/lib64"
"${clean[@]}" /python/bin/python -m venv /home/venv
SECONDS=0
"${clean[@]}" venv/bin/pip install -q --no-index --find-links wheels "ingot-compiler$extra"
echo "installed in $SECONDS s"
"${clean[@]}" venv/bin/python check.py "$@"
