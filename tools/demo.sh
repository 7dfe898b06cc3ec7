#!/usr/bin/env bash
# `./dev demo`: runs both quickstarts against a daemon of their own.
set -euo pipefail
cd "$(dirname "$0")/.."

exec {output}< <(exec "$REMUL_BIN_DIR/remuld" --listen 127.0.0.1:0 --devices "${REMUL_TEST_DEVICES:-auto}")
daemon=$!
trap 'kill "$daemon" 2>/dev/null && wait "$daemon"' EXIT
if ! read -r -t 120 -u "$output" ready; then
  echo "dev: remuld did not start" >&2
  exit 1
fi
export REMUL_ADDRESS=${ready#listening on }

echo "remuld is $ready"
printf '\n== C++: examples/quickstart.cc\n'
"$REMUL_BIN_DIR/quickstart"
printf '\n== Python: examples/quickstart.py\n'
"$PYTHON" examples/quickstart.py
