#!/bin/sh
# A few seconds of every type on each lane, checked. Arguments go to remul-load.
set -eu
here=$(dirname "$0")
load=${REMUL_BIN_DIR:-$here/../../../build/release/bin}/remul-load
for lane in auto grpc; do
  "$load" --lane $lane --mix "$here/../mixes/serving.json" --concurrency 1,16 \
    --warmup 0.1 --duration 0.5 "$@"
done
