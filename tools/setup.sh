# Sourced by ./dev, which sets $root. Exports $REMUL_BIN_DIR and $PYTHON, and
# defines the steps that install or build what is missing. In an unpacked
# bundle everything is there already, and the host supplies Python and cuBLAS.

build_packages=(
  build-essential ccache cmake ninja-build pkg-config
  libabsl-dev libc-ares-dev libcli11-dev libeigen3-dev libgmock-dev
  libgrpc++-dev libgtest-dev libmicrohttpd-dev libopenblas-dev libprotobuf-dev libre2-dev libspdlog-dev
  libsqlite3-dev libssl-dev libtomlplusplus-dev libxxhash-dev nlohmann-json3-dev
  prometheus-cpp-dev protobuf-compiler protobuf-compiler-grpc zlib1g-dev
)
python_packages=(python3 python3-venv ca-certificates)
extra_packages=(build-essential git libblas-test openssl prometheus python3-dev)
export CLANG_TIDY=${CLANG_TIDY:-clang-tidy-22}
lint_packages=(git clang-format-16 "$CLANG_TIDY")
clang=${CLANG_VERSION:-22}
sanitizer_packages=("clang-$clang" "libclang-rt-$clang-dev" "llvm-$clang")
cuda_home=${CUDA_HOME:-/usr/local/cuda}
export PATH=$PATH:$cuda_home/bin

fail() {
  echo "dev: $*" >&2
  exit 1
}

in_bundle() { [[ -e $root/BUNDLE ]]; }

need_sources() {
  if in_bundle; then fail "a bundle offers only demo, test, soak, serve and bench"; fi
}

need_packages() {
  # Elsewhere than on Debian and Ubuntu, CMake names what is missing.
  command -v dpkg-query >/dev/null || return 0
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q)
  for package; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]})) || return 0
  echo "dev: installing ${missing[*]}" >&2
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "as root, run: apt-get install ${missing[*]}"
    apt=(sudo "${apt[@]}")
  fi
  "${apt[@]}" update >&2
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2
}

need_python() {
  if in_bundle; then return; fi
  local installed=$root/.venv/pyproject.installed
  if [[ -x $PYTHON ]] && cmp -s "$root/pyproject.toml" "$installed"; then return; fi
  need_packages "${python_packages[@]}"
  echo "dev: installing the Python packages into .venv" >&2
  [[ -x $PYTHON && -x $root/.venv/bin/pip ]] || /usr/bin/python3 -m venv --clear "$root/.venv"
  (cd "$root" && "$PYTHON" -m pip install -q -e '.[dev]') >&2
  cp "$root/pyproject.toml" "$installed"
}

# Adds the outside programs that tests run. PyTorch is 6 GB, which uv fetches in parallel.
# From then on, a test that lacks one fails where it would have skipped.
need_extras() {
  if in_bundle; then return; fi
  need_packages "${extra_packages[@]}"
  export REMUL_REQUIRE_EXTRAS=1
  unset PYTHONDONTWRITEBYTECODE # uv compiles none, so each import of PyTorch would.
  local installed=$root/.venv/extras.installed
  if cmp -s "$root/pyproject.toml" "$installed"; then return; fi
  echo "dev: installing PyTorch, transformers and Dask into .venv" >&2
  "$PYTHON" -m pip install -q uv >&2
  "$PYTHON" -m uv pip install -q -r "$root/pyproject.toml" --extra dev --extra all-tests >&2
  cp "$root/pyproject.toml" "$installed"
}

# Builds the named targets, or all. Prints to stderr, as stdout is the daemon's.
build() {
  if in_bundle; then return; fi
  need_packages "${build_packages[@]}"
  local out=$root/build/release
  if [[ ! -e $out/build.ninja ]] ||
    { command -v nvcc >/dev/null && grep -q '^CMAKE_CUDA_COMPILER:.*NOTFOUND' "$out/CMakeCache.txt"; }; then
    cmake -S "$root" --preset release -U CMAKE_CUDA_COMPILER >&2
  fi
  ninja -C "$out" "$@" >&2
}

# Benchmarks use the GPU where there is one, and then compare with PyTorch.
need_baselines() {
  if [[ -e $REMUL_BIN_DIR/../lib/libremul_cuda.so ]] && nvidia-smi -L &>/dev/null; then
    export REMUL_TEST_DEVICES=${REMUL_TEST_DEVICES:-cuda}
  fi
  if in_bundle; then return; fi
  need_packages iproute2 openssl
  "$PYTHON" -m pip install -q faiss-cpu >&2
  if [[ ${REMUL_TEST_DEVICES:-} == cuda* ]]; then
    "$PYTHON" -m pip install -q scikit-learn torch transformers >&2
  fi
}

# Links the host's cuBLAS into the bundle's lib/ if the loader does not find it:
# the toolkit's, or else that of NVIDIA's Python wheels.
link_host_cublas() {
  local missing folder
  missing=$(ldd "$root/lib/libremul_cuda.so" | awk '/libcublasLt.*not found/ { print $1 }')
  [[ $missing ]] || return 0
  for folder in "$cuda_home"/lib{64,} \
    "$("$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')"/nvidia/*/lib; do
    if [[ -e $folder/$missing ]]; then
      ln -sf "$folder"/libcublas{,Lt}.so."${missing##*.}" "$root/lib/"
      return
    fi
  done
  echo "dev: $missing is not on this host; set CUDA_HOME to a toolkit that has it" >&2
}

if in_bundle; then
  export REMUL_BIN_DIR=$root/bin PYTHON=python3
  export PYTHONPATH=$root/client/python${PYTHONPATH:+:$PYTHONPATH}
  export REMUL_GPT2_DATA=$root/data/gpt2.npz
  export REMUL_TEST_DEVICES=${REMUL_TEST_DEVICES:-cuda}
  if [[ $REMUL_TEST_DEVICES == cuda* ]]; then export REMUL_REQUIRE_GPU=1; fi
  link_host_cublas
else
  export REMUL_BIN_DIR=$root/build/release/bin PYTHON=$root/.venv/bin/python
fi
