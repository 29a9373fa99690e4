#!/usr/bin/env bash
# Tests the serving samples against the real servers, after a build. They get an environment of their own, without
# PyTorch, because Triton's wheel needs an older NumPy.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/environment.sh
prefix=$cache_folder/python-serving

if ! cmp -s samples/serving/requirements.txt "$prefix/complete"; then
  create_venv "$prefix"
  pip_install "$prefix" pytest -r samples/serving/requirements.txt
  cp samples/serving/requirements.txt "$prefix/complete"
fi

# Ray's replicas listen on every interface, so where the system allows it the test gets a network of only loopback.
confined=()
if unshare --map-root-user --net ip link set lo up 2>/dev/null; then
  confined=(unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh)
fi
PYTHONPATH=$PWD/build/python exec "${confined[@]}" "$prefix/bin/python" -m pytest -q tests/serving "$@"
