#!/usr/bin/env bash
# `./dev test`: runs the C++ test programs and the Python tests.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/steps.sh

pytest=("$PYTHON" -m pytest -q -rfEs)
if [[ ${1:-} == --all ]]; then
  shift
elif [[ ! ${REMUL_GPT2_DATA:-} ]]; then
  pytest+=(-m "not download")
fi

case ${1:-} in
  "")
    # Two halves of about equal length, for two cores.
    meanwhile "${pytest[@]}" tests --ignore tests/integration
    for program in "$REMUL_BIN_DIR"/*_test; do
      step "${program##*/}" "$program" --gtest_brief=1
    done
    step "python, integration" "${pytest[@]}" tests/integration
    step "python, the rest" join
    ;;
  python) step python "${pytest[@]}" "${@:2}" ;;
  *_test) step "$1" "$REMUL_BIN_DIR/$1" "${@:2}" ;;
  --sanitizer)
    export REMUL_TEST_DEVICES=cuda REMUL_REQUIRE_GPU=1
    step compute-sanitizer compute-sanitizer --error-exitcode 1 \
      "$REMUL_BIN_DIR/contract_test" --gtest_brief=1 --gtest_filter='*Cuda*:-*Huge*' "${@:2}"
    ;;
  *)
    echo "dev: no suite '$1'; there are: python" $(basename -a "$REMUL_BIN_DIR"/*_test) >&2
    exit 1
    ;;
esac
finish
