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

# meanwhile COMMAND... starts one command in the background. `step NAME join` shows its output.
meanwhile() {
  meanwhile_log=$(mktemp)
  "$@" &>"$meanwhile_log" &
  meanwhile_pid=$!
  trap 'kill "$meanwhile_pid" 2>/dev/null || true; rm -f "$meanwhile_log"' EXIT
}

join() {
  tail -f -n +1 --pid "$meanwhile_pid" "$meanwhile_log"
  wait "$meanwhile_pid"
}

# Lists the outcomes, and exits with an error if a step failed.
finish() {
  printf '%s\n' "" "${outcomes[@]}"
  exit $((failures > 0))
}
