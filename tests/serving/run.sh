#!/usr/bin/env bash
# Tests the serving samples against the real servers, after a build. They get an environment of their own, without
# PyTorch, because Triton's wheel needs an older NumPy.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/environment.sh
prefix=$cache_folder/python-serving

if ! cmp -s samples/serving/requirements.txt "$prefix/complete"; then
  create_venv "$prefix"
  pip_install "$prefix" openai pytest -r samples/serving/requirements.txt
  cp samples/serving/requirements.txt "$prefix/complete"
fi

# The language model is exported where PyTorch is.
use_python
export INGOT_CHAT_LIBRARY=$PWD/build/samples/chat.so
PYTHONPATH=$PWD/build/python "$INGOT_PYTHON" samples/generate_text.py --quantise int8 --library "$INGOT_CHAT_LIBRARY"

# Ray's replicas listen on every interface, so where the system allows it the test gets a network of only loopback.
confined=()
if unshare --map-root-user --net ip link set lo up 2>/dev/null; then
  confined=(unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh)
fi
HF_HUB_OFFLINE=1 PYTHONPATH=$PWD/build/python exec "${confined[@]}" "$prefix/bin/python" -m pytest -q tests/serving "$@"
