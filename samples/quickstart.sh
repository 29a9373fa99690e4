#!/usr/bin/env bash
# Installs what is missing, builds ingot, compiles a small model and runs it from C. It needs no PyTorch.
set -euo pipefail
cd "$(dirname "$0")/.."

cmake/install-dependencies.sh
cmake -S . -B build -G Ninja >/dev/null
cmake --build build --target ingot ingot_python -j "${JOBS:-$(nproc)}"
mkdir -p build/quickstart

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}
show build/bin/ingot compile tests/data/pt2/torch-2.13/mlp.pt2 -o build/quickstart/mlp.so
show build/bin/ingot inspect build/quickstart/mlp.so
show clang-19 -std=c99 -I runtime/include samples/quickstart/host.c -o build/quickstart/host -ldl
show build/quickstart/host build/quickstart/mlp.so
