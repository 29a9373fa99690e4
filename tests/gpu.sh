#!/usr/bin/env bash
# Runs every test that needs a GPU, on the build in build/. INGOT_PYTHON names an interpreter whose PyTorch has
# CUDA, and that has torchvision, transformers and pytest. JOBS limits the cases run at once.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
python=${INGOT_PYTHON:-python3}
export PATH=$PWD/build/bin:$PATH PYTHONPATH=$PWD/build/python

if ! "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
  echo "$python has no PyTorch that sees a GPU; set INGOT_PYTHON to one that does" >&2
  exit 77
fi

status=0
check() { "$python" tests/acceptance/check.py --device cuda --jobs "${JOBS:-4}" "$@" || status=1; }
"$python" -m pytest -q tests/python/test_cuda.py || status=1
check symbolic field tilings kernels models
check tilings kernels models --dtype bfloat16
check tilings kernels models --dtype float16
exit "$status"
