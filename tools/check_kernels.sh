#!/usr/bin/env bash
# `./dev test --cuda-12.0`: compiles the kernels with the oldest toolkit that remul supports, for
# the oldest GPU and for the first that takes other code.
set -euo pipefail
cd "$(dirname "$0")/.."

toolkit=$PWD/build/cuda-12.0
if [[ ! -x $toolkit/bin/nvcc ]]; then
  if ! command -v micromamba >/dev/null; then
    echo "skipped: it takes micromamba to fetch nvcc 12.0"
    exit 0
  fi
  micromamba create -y -q -p "$toolkit" -c conda-forge \
    cuda-{nvcc-tools,nvcc-dev_linux-64,cudart-dev_linux-64,cccl_linux-64}=12.0
fi
for source in server/backend/cuda/*.cu; do
  architectures=(-gencode arch=compute_75,code=sm_75)
  if grep -q '__CUDA_ARCH__ >= 800' "$source"; then
    architectures+=(-gencode arch=compute_80,code=sm_80)
  fi
  echo "$source"
  "$toolkit/bin/nvcc" -std=c++20 "${architectures[@]}" -I . -I common/include \
    -I "$toolkit/targets/x86_64-linux/include" -c "$source" -o "$toolkit/kernels.o"
done
