#!/usr/bin/env bash
# Installs what is missing, builds, and runs the C++, Python and quick acceptance tests. INGOT_PYTHON may name an
# interpreter that has PyTorch, torchvision, transformers and tests/requirements.txt. JOBS limits the processes
# run at once.
set -euo pipefail
cd "$(dirname "$0")/.."
source tests/environment.sh
jobs=${JOBS:-$(nproc)}

cmake/install-dependencies.sh git qemu-user chromium
use_python
cmake -S . -B build -G Ninja >/dev/null
cmake --build build -j "$jobs"

export PATH=$PWD/build/bin:$PATH PYTHONPATH=$PWD/build/python
log=$(mktemp) suites_log=$(mktemp)
# Ctrl-C does not reach a job in the background.
trap 'rm -f "$log" "$suites_log"; jobs -pr | xargs -r kill' EXIT
passed=0 failed=0

# The number before the word $1 in the last line of the log that has counts.
count() {
  grep -E '[0-9]+ (passed|failed|errors?)' "$log" | grep -v assertions | tail -1 | grep -oE "[0-9]+ $1" |
    grep -oE '[0-9]+' || echo 0
}

# Runs a test program and adds up its counts. A crash counts as one failure.
run() {
  local status=0 failures
  echo "== $*"
  "$@" 2>&1 | tee "$log" || status=$?
  failures=$(($(count failed) + $(count error)))
  passed=$((passed + $(count passed)))
  failed=$((failed + (failures == 0 && status != 0 ? 1 : failures)))
}

for program in build/bin/ingot_*tests*; do run "$program"; done

# pytest uses one core, so the acceptance suites run beside it.
"$INGOT_PYTHON" tests/acceptance/check.py --jobs "$((jobs > 1 ? jobs - 1 : 1))" \
  symbolic field exact kernels quantised models.mlp models.minilm >"$suites_log" 2>&1 &
suites=$! suites_status=0
run "$INGOT_PYTHON" -m pytest -q
wait "$suites" || suites_status=$?
acceptance_suites() {
  cat "$suites_log"
  return "$suites_status"
}
run acceptance_suites
# The long suites take turns: the commit chooses the slice.
run "$INGOT_PYTHON" tests/acceptance/check.py --jobs "$jobs" --slice 8 opinfo architectures reports jobs
run "$INGOT_PYTHON" tests/acceptance/check.py --jobs "$jobs" --slice 4 --engine arm64-plain symbolic field exact kernels
for processor in plain dot max; do
  run "$INGOT_PYTHON" tests/acceptance/check.py --jobs "$jobs" --slice 8 --engine "arm64-$processor" quantised
done

echo "$passed passed, $failed failed"
((failed == 0))
