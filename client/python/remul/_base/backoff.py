"""Tries again what a full server has refused with a retry delay."""

import random
import time
from collections.abc import Callable
from typing import Any, TypeVar

from remul._base.deadline import Deadline
from remul.errors import ResourceExhausted

_T = TypeVar("_T")

# How long a call without a deadline goes on trying.
_PATIENCE_SECONDS = 60.0
# Pauses double up to this, unless the server asks for more.
_LONGEST_SECONDS = 1.0
# What a try needs of the deadline, unless its pause is shorter still.
_ROOM_SECONDS = 0.05

# Unlike `random`'s own, it differs between forked processes and leaves a user's seed alone.
_random = random.SystemRandom()


class Backoff:
    """The pauses of one call, from its first refusal on."""

    def __init__(self, deadline: Deadline) -> None:
        self._limit = time.monotonic() + _PATIENCE_SECONDS if deadline is None else deadline
        self._last = 0.0

    def wait(self, retry_after: float | None) -> bool:
        """Sleeps until the next try. False, at once, if there is to be none."""
        if not retry_after:
            return False
        self._last = max(retry_after, min(2 * self._last, _LONGEST_SECONDS))
        pause = self._last * _random.uniform(1, 1.5)
        if time.monotonic() + pause + min(pause, _ROOM_SECONDS) > self._limit:
            return False
        time.sleep(pause)
        return True


def call_with_retries(deadline: Deadline, send: Callable[..., _T], *arguments: Any) -> _T:
    """Returns `send(*arguments)`, which must make just one call to the server."""
    backoff = None
    while True:
        try:
            return send(*arguments)
        except ResourceExhausted as refusal:
            backoff = backoff or Backoff(deadline)
            if not backoff.wait(refusal.retry_after):
                raise
