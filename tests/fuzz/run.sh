#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh [SECONDS [PARSER...]]
# Fuzzes each parser, or those named, under AddressSanitizer and UBSan; by default for 10 minutes each. The corpus
# grows in build/fuzz, where findings land too. `build/bin/ingot_fuzz --parser=NAME FILE` repeats one.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/environment.sh
seconds=${1:-600}
parsers=("${@:2}")

[[ -e build/build.ninja ]] || cmake -S . -B build -G Ninja >/dev/null
cmake --build build -j "${JOBS:-$(nproc)}" --target ingot ingot_python ingot_fuzz
if [[ ! -e build/fuzz/corpus ]]; then
  use_python
  PYTHONPATH=build/python "$INGOT_PYTHON" tests/fuzz/seeds.py build/fuzz/seeds
  mv build/fuzz/seeds build/fuzz/corpus
fi
((${#parsers[@]})) || mapfile -t parsers < <(ls build/fuzz/corpus)

status=0
for parser in "${parsers[@]}"; do
  log=build/fuzz/$parser.log
  # Expressions are never freed, so one process cannot run for ever, and leaks are looked for only when it ends.
  for ((left = seconds; left > 0; left -= 120)); do
    if ! build/bin/ingot_fuzz "--parser=$parser" "build/fuzz/corpus/$parser" -max_total_time=$((left < 120 ? left : 120)) \
      -timeout=20 -detect_leaks=0 -rss_limit_mb=4096 "-artifact_prefix=build/fuzz/$parser-" 2>"$log"; then
      echo "$parser: a finding; see $log"
      status=1
      break
    fi
    echo "$parser: $(tail -1 "$log")"
  done
done
exit $status
