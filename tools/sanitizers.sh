# Sourced by ./dev: the commands that build with Clang's sanitizers.

need_sources
export UBSAN_OPTIONS=print_stacktrace=1
# The system's protobuf and Abseil are not instrumented, so they never undo what their inline
# code poisons. Some tests preload a device in front of the runtime.
export ASAN_OPTIONS=allow_user_poisoning=0:detect_container_overflow=0:verify_asan_link_order=0

# build_with PRESET TARGET...
build_with() {
  need_packages "${build_packages[@]}" "${sanitizer_packages[@]}"
  if [[ ! -e $root/build/$1/build.ninja ]]; then
    CC=clang-$clang CXX=clang++-$clang cmake -S "$root" --preset "$1" >&2
  fi
  ninja -C "$root/build/$1" "${@:2}" >&2
}

test_asan() {
  build_with asan common_test server_test
  "$root/build/asan/bin/common_test" --gtest_brief=1 "$@"
  "$root/build/asan/bin/server_test" --gtest_brief=1 "$@"
}

test_tsan() {
  build_with tsan server_test
  # OpenBLAS's own threads meet by spinning, which TSan cannot see.
  OPENBLAS_NUM_THREADS=1 "$root/build/tsan/bin/server_test" --gtest_brief=1 "$@"
}

test_asan_daemon() {
  build
  need_python
  build_with asan remuld
  local reports=$root/build/asan/reports status=0
  rm -rf "$reports"
  mkdir "$reports"
  export REMUL_TEST_DAEMON=$root/build/asan/bin/remuld
  ASAN_OPTIONS+=:log_path=$reports/asan UBSAN_OPTIONS+=:log_path=$reports/ubsan
  "$root/tools/test.sh" daemon_test --gtest_brief=1 || status=1
  "$root/tools/test.sh" python tests/integration || status=1
  if [[ $(ls "$reports") ]]; then
    cat "$reports"/*
    fail "the sanitizers have findings, in $reports"
  fi
  return $status
}

# fuzz SECONDS. All targets run at once; their inputs and findings stay in build/fuzz.
fuzz() {
  [[ $1 == +([0-9]) && $1 != +(0) ]] || fail "fuzz takes a number of seconds, not '$1'"
  build_with asan fuzz_request fuzz_local_lane fuzz_stream
  need_python
  local out=$root/build/fuzz name status=0
  local -A running
  "$PYTHON" "$root/tests/fuzz/seeds.py" "$out"
  for name in request local_lane stream; do
    OPENBLAS_NUM_THREADS=1 "$root/build/asan/bin/fuzz_$name" -max_total_time="$1" -timeout=60 \
      -artifact_prefix="$out/$name-" "$out/$name" &>"$out/$name.log" &
    running[$name]=$!
  done
  for name in "${!running[@]}"; do
    if wait "${running[$name]}"; then
      echo "$name: no finding. $(grep -m 1 DONE "$out/$name.log")"
    else
      tail -n 60 "$out/$name.log"
      status=1
    fi
  done
  return $status
}
