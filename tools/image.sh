#!/usr/bin/env bash
# `./dev image`: builds remul:cuda or remul:cpu with the first of Docker, Podman and Buildah that works.
set -euo pipefail
cd "$(dirname "$0")/.."

devices=cuda
if [[ ${1:--} != -* ]]; then
  devices=$1
  shift
fi
if [[ $devices != @(cuda|cpu) ]]; then
  echo "dev: image makes 'cuda' or 'cpu', not '$devices'" >&2
  exit 1
fi

# Docker's client may be there without an engine, and only Buildah has to be told to keep layers.
export BUILDAH_LAYERS=true
# The OCI format has no place for a health check.
export BUILDAH_FORMAT=docker
for tool in docker podman buildah; do
  if "$tool" info &>/dev/null; then
    exec "$tool" build -f docker/Dockerfile -t "remul:$devices" --build-arg "DEVICES=$devices" "$@" .
  fi
done
echo "dev: image needs Docker, Podman or Buildah, but none of them answers 'info'" >&2
exit 1
