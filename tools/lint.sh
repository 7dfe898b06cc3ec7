#!/usr/bin/env bash
# `./dev lint`: every static check, on every source file that git does not ignore.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/steps.sh

cpp=()
while IFS= read -r -d '' file; do
  if [[ -e $file ]]; then cpp+=("$file"); fi
done < <(git ls-files -z --cached --others --exclude-standard '*.h' '*.cc' '*.cu')
if ((${#cpp[@]} == 0)); then
  echo "dev: lint needs a git checkout" >&2
  exit 1
fi

# In a template, nvcc 13.0 drops the designators of `x = {.b = 1}`, and so sets the first member.
assigns_no_designators() { ! grep -Pzl '=\s*\{\s*\.\w+ =' server/backend/cuda/*.{cu,h}; }

step clang-format clang-format-16 --dry-run --Werror "${cpp[@]}"
step "designators" assigns_no_designators
step "include rules" "$PYTHON" tools/check_includes.py "${cpp[@]}"
step "import layers" "${PYTHON%/*}/lint-imports" --no-cache
step "ruff check" "$PYTHON" -m ruff check .
step "ruff format" "$PYTHON" -m ruff format --check .
step mypy "$PYTHON" -m mypy --strict client/python examples tools
step "generated Python" tools/check_generated.sh
step clang-tidy "$PYTHON" tools/tidy.py "${cpp[@]}"
finish
