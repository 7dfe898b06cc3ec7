#!/usr/bin/env bash
# Checks that the committed Python messages are what protoc makes of proto/.
set -euo pipefail
cd "$(dirname "$0")/.."

# Newer releases write other text, which also refuses older runtimes.
if [[ $(protoc --version) != *" 3.21."* ]]; then
  echo "skipped: it needs protoc 3.21, not $(protoc --version)"
  exit 0
fi
fresh=$(mktemp -d)
trap 'rm -r "$fresh"' EXIT
protoc -I proto --python_out "$fresh" proto/remul/v1/*.proto
if ! diff -rq -x __init__.py -x __pycache__ -x '*.pyi' "$fresh/remul/v1" client/python/remul/v1; then
  echo "run: protoc -I proto --python_out client/python --pyi_out client/python proto/remul/v1/*.proto"
  exit 1
fi
