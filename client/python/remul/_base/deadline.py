"""Deadlines: moments on the monotonic clock, or None where the caller has set none."""

import time

from remul.errors import InvalidArgument

Deadline = float | None

# Locks, poll() and gRPC each overflow somewhere beyond this, some 23 days.
_LONGEST_WAIT_SECONDS = 2e6


def after(timeout: float | None) -> Deadline:
    if timeout is None:
        return None
    if not timeout >= 0:
        raise InvalidArgument(f"timeout is {timeout}; give seconds, 0 or more, or None")
    return time.monotonic() + float(min(timeout, 1e18))


def remaining(deadline: Deadline) -> float | None:
    """Returns the seconds to wait for, or None to wait without a limit."""
    if deadline is None:
        return None
    seconds = max(deadline - time.monotonic(), 0.0)
    return seconds if seconds < _LONGEST_WAIT_SECONDS else None


def passed(deadline: Deadline) -> bool:
    return deadline is not None and time.monotonic() >= deadline


def sooner(deadline: Deadline, seconds: float) -> float:
    """Returns `deadline`, or the moment `seconds` from now if that comes first."""
    moment = time.monotonic() + seconds
    return moment if deadline is None else min(deadline, moment)
