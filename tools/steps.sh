# Sourced by scripts that run all of their steps, whichever fail.

outcomes=()
failures=0

# step NAME COMMAND...
step() {
  local name=$1 start=$SECONDS outcome=passed
  shift
  echo "== $name"
  if ! "$@"; then
    outcome=FAILED
    failures=$((failures + 1))
  fi
  outcomes+=("$(printf '%s %4d s  %s' "$outcome" $((SECONDS - start)) "$name")")
}

# Lists the outcomes, and exits with an error if a step failed.
finish() {
  printf '%s\n' "" "${outcomes[@]}"
  exit $((failures > 0))
}
