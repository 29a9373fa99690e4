#!/usr/bin/env bash
# Runs every test that needs a GPU, on the build in build/. INGOT_PYTHON names an interpreter whose PyTorch has
# CUDA, and that has torchvision, transformers and pytest. JOBS limits the cases run at once.
# compute-sanitizer must be on the PATH.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
python=${INGOT_PYTHON:-python3}
export PATH=$PWD/build/bin:$PATH PYTHONPATH=$PWD/build/python

if ! "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
  echo "$python has no PyTorch that sees a GPU; set INGOT_PYTHON to one that does" >&2
  exit 77
fi

status=0
accept() { "$python" "tests/acceptance/$1.py" --device cuda --jobs "${JOBS:-4}" "${@:2}" || status=1; }

# Comparing the largest kernels' results takes up to 15 GB for each, so few of them run beside the rest.
(
  for dtype in float32 bfloat16 float16; do JOBS=2 accept check kernels --dtype "$dtype"; done
  exit "$status"
) &
kernels=$!
"$python" -m pytest -q tests/python/cuda || status=1
INGOT_TEST_TARGET=cuda "$python" -m pytest -q tests/python/operators/test_{{math,shape}_operators,sums,attention,ordering,layers_by_size}.py || status=1
INGOT_TEST_TARGET=cuda "$python" -m pytest -q tests/python/generation tests/python/quantised/test_narrow_weights.py || status=1
"$python" tests/random_programs/run.py --target cuda || status=1
accept check models symbolic field exact tilings
for dtype in bfloat16 float16; do accept check models tilings --dtype "$dtype"; done
accept check production blocks layers --dtype bfloat16
accept sanitize kernels symbolic
accept sanitize kernels tilings --dtype bfloat16
wait "$kernels" || status=1
"$python" tests/acceptance/gpu_hosts.py || status=1
exit "$status"
