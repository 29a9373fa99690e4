#!/usr/bin/env bash
# Tests the serving samples against the real servers, after a build. They get an environment of their own, without
# PyTorch, because Triton's wheel needs an older NumPy.
set -euo pipefail
cd "$(dirname "$0")/../.."
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/ingot/python-serving

if ! cmp -s samples/serving/requirements.txt "$prefix/complete"; then
  cmake/install-dependencies.sh python3-venv
  /usr/bin/python3 -m venv --clear "$prefix"
  "$prefix/bin/python" -m pip install -q pytest -r samples/serving/requirements.txt
  cp samples/serving/requirements.txt "$prefix/complete"
fi

# Ray's replicas listen on every interface, so where the system allows it the test gets a network of only loopback.
confined=()
if unshare --map-root-user --net ip link set lo up 2>/dev/null; then
  confined=(unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh)
fi
PYTHONPATH=$PWD/build/python exec "${confined[@]}" "$prefix/bin/python" -m pytest -q tests/serving "$@"
