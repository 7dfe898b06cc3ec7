"""Keeps a fork from meeting gRPC's shutdown.

grpcio shuts down on threads of its own, some milliseconds after its last connection is dropped.
A fork meanwhile leaves one of them behind, for which a later fork waits for ever.
"""

import contextlib
import os
import sys
from pathlib import Path

from remul._base.deadline import after, passed
from remul._base.threads import wait_until

# Forks wait no longer, since no shutdown comes while the program has other gRPC connections.
_SECONDS = 1.0
_THREAD_NAMES = (b"grpc_", b"event_engine", b"lifeguard")

_deadline = after(0)


def expect() -> None:
    """Due when connections are dropped."""
    global _deadline
    _deadline = after(_SECONDS)


def _is_done() -> bool:
    for thread in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(OSError):  # It has ended.
            if (thread / "comm").read_bytes().startswith(_THREAD_NAMES):
                return False
    return True


def _wait() -> None:
    if not passed(_deadline):
        wait_until(_is_done, _deadline)


if sys.platform == "linux":
    os.register_at_fork(before=_wait)
