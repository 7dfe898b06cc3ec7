#!/bin/sh
# The sample mix for $SOAK_SECONDS (default 600). Arguments go to remul-load.
set -eu
here=$(dirname "$0")
load=${REMUL_BIN_DIR:-$here/../../../build/release/bin}/remul-load
exec "$load" --mix "$here/../mixes/serving.json" --concurrency 64 --connections 4 \
  --duration "${SOAK_SECONDS:-600}" --samples 2000 "$@"
