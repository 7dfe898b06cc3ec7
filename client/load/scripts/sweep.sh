#!/bin/sh
# Latency against throughput, from 1 to 256 calls in flight. Arguments go to remul-load.
set -eu
here=$(dirname "$0")
load=${REMUL_BIN_DIR:-$here/../../../build/release/bin}/remul-load
exec "$load" --concurrency 1,2,4,8,16,32,64,128,256 "$@"
