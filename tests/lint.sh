#!/usr/bin/env bash
# Usage: tests/lint.sh [FILE or FOLDER]...
# Checks the format and lint of the named files, or of all. clang-tidy sees a header through the sources
# that include it. Paths count from the repository's root.
set -euo pipefail
cd "$(dirname "$0")/.."
source tests/environment.sh

mapfile -t files < <(git ls-files --cached --others --exclude-standard -- "$@" | sort -u)
if ((${#files[@]} == 0)); then
  echo "git lists no file to check${1:+ in: $*}" >&2
  exit 2
fi
matching() {
  local file
  for file in "${files[@]}"; do
    if [[ -e $file && $file =~ $1 && ! $file =~ ${2:-^$} ]]; then echo "$file"; fi
  done
}
mapfile -t formatted < <(matching '\.(h|hpp|c|cpp)$')
mapfile -t tidied < <(matching '\.cpp$')
mapfile -t python < <(matching '\.pyi?$')
mapfile -t typed < <(matching '\.pyi?$' '^tests/')

status=0
if ((${#formatted[@]})); then
  cmake/install-dependencies.sh clang-format-19 clang-tidy-19
  clang-format-19 --dry-run --Werror "${formatted[@]}" || status=1
fi

if ((${#tidied[@]})); then
  [[ -e build/build.ninja ]] || cmake -S . -B build -G Ninja >/dev/null
  cmake --build build --target ingot_lint >/dev/null
  # Without CUDA's headers, the build leaves out the code that needs them.
  grep -q runtime/cuda/ build/compile_commands.json || mapfile -t tidied < <(matching '\.cpp$' '^runtime/cuda/')
  printf '%s\n' "${tidied[@]}" |
    xargs -r -I {} -P "${JOBS:-$(nproc)}" clang-tidy-19 -p build --quiet --load build/libingot_lint.so \
      --extra-arg=-fno-caret-diagnostics {} || status=1
fi

if ((${#python[@]})); then
  use_python
  "$INGOT_PYTHON" -m ruff check --quiet "${python[@]}" || status=1
  "$INGOT_PYTHON" -m ruff format --quiet --check "${python[@]}" || status=1
  if ((${#typed[@]})); then "$INGOT_PYTHON" -m mypy --no-error-summary "${typed[@]}" || status=1; fi
fi
exit $status
