"""Deadlines: moments on the monotonic clock, or None where the caller has set none."""

import time

from remul.errors import InvalidArgument

Deadline = float | None

# Locks, poll() and gRPC each overflow somewhere beyond this, some 23 days.
LONGEST_WAIT_SECONDS = 2e6


def seconds(timeout: float) -> float:
    """Returns a user's timeout, checked and finite."""
    try:
        valid = timeout >= 0
    except TypeError:
        raise TypeError(f"timeout is {timeout!r}; give a number of seconds, or None") from None
    if not valid:
        raise InvalidArgument(f"timeout is {timeout}; give seconds, 0 or more, or None")
    value = timeout if isinstance(timeout, int) else float(timeout)
    return value if value < 1e18 else 1e18


def after(timeout: float | None) -> Deadline:
    return None if timeout is None else time.monotonic() + seconds(timeout)


def remaining(deadline: Deadline) -> float | None:
    """Returns the seconds to wait for, or None to wait without a limit."""
    if deadline is None:
        return None
    left = max(deadline - time.monotonic(), 0.0)
    return left if left < LONGEST_WAIT_SECONDS else None


def passed(deadline: Deadline) -> bool:
    return deadline is not None and time.monotonic() >= deadline


def sooner(deadline: Deadline, delay: float) -> float:
    """Returns `deadline`, or the moment `delay` seconds from now if that comes first."""
    moment = time.monotonic() + delay
    return moment if deadline is None else min(deadline, moment)
