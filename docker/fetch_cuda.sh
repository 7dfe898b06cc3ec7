#!/usr/bin/env bash
# A step of the Dockerfile: makes a toolkit in /opt/cuda of the packages in cuda-packages.txt, and
# puts what the daemon loads of it in /opt/runtime.
set -euo pipefail

apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates python3-pip
pip install --no-cache-dir --no-deps --only-binary :all: --target /tmp/wheels \
  -r "$(dirname "$0")/cuda-packages.txt"
mv /tmp/wheels/nvidia/cu13/* /opt/cuda

# nvcc and CMake look for these names.
cd /opt/cuda
ln -s lib lib64
for library in lib/*.so.13; do ln -s "${library#lib/}" "${library%.13}"; done

install -D -m 644 -t /opt/runtime/cuda/lib64 lib/libcublasLt.so.13
install -D -m 644 -t /opt/runtime/share/doc/cublas /tmp/wheels/nvidia_cublas-*/licenses/*
