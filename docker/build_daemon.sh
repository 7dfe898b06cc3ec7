#!/usr/bin/env bash
# A step of the Dockerfile: installs the daemon in /opt/remul, with the CUDA module if there is a
# toolkit in /opt/cuda, and lists the packages that it needs in /opt/packages.txt.
set -euo pipefail

[[ ${CUDAARCHS:-} ]] || unset CUDAARCHS
cuda=(-DREMUL_CUDA=OFF)
if [[ -x /opt/cuda/bin/nvcc ]]; then cuda=(-DCMAKE_CUDA_COMPILER=/opt/cuda/bin/nvcc); fi
cmake --preset release -DREMUL_TESTS=OFF "${cuda[@]}"
cmake --build --preset release --target remuld
cmake --install build/release --component daemon --prefix /opt/remul --strip
rm -r build

mkdir debian
touch debian/control
dpkg-shlibdeps -O --warnings=0 /opt/remul/bin/remuld | sed 's/^shlibs:Depends=//' >/opt/packages.txt
