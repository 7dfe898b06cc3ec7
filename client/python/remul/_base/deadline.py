"""Deadlines: moments on the monotonic clock, or None for never."""

import time

from remul.errors import InvalidArgument

Deadline = float | None

# Locks, poll() and gRPC each overflow somewhere beyond this, some 23 days.
_LONGEST_SECONDS = 2e6


def after(timeout: float | None) -> Deadline:
    if timeout is None or timeout > _LONGEST_SECONDS:
        return None
    if not timeout >= 0:
        raise InvalidArgument(f"timeout is {timeout}; give seconds, 0 or more, or None")
    return time.monotonic() + timeout


def remaining(deadline: Deadline) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0.0)


def sooner(deadline: Deadline, seconds: float) -> float:
    """Returns `deadline`, or the moment `seconds` from now if that comes first."""
    moment = time.monotonic() + seconds
    return moment if deadline is None else min(deadline, moment)


def lock_timeout(deadline: Deadline) -> float:
    """Returns the time that remains, in the form that `Lock.acquire` takes."""
    seconds = remaining(deadline)
    return -1 if seconds is None else seconds
