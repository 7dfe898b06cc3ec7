"""Lets one of several workers store a model while the others wait."""

import contextlib
import time

import numpy as np

from remul._base.arrays import F32
from remul._base.deadline import Deadline, remaining
from remul.client import Client
from remul.errors import Error, FailedPrecondition

# How long the other workers wait for one that has died while storing, and how often they look.
_LOCK_SECONDS = 10.0
_POLL_SECONDS = 0.1


class NameLock:
    """A name that tells other workers to wait. If it expires early, they only repeat the work."""

    def __init__(self, client: Client, name: str, deadline: Deadline) -> None:
        self._client = client
        self._name = name
        self._deadline = deadline

    def try_acquire(self) -> bool:
        try:
            self.renew(if_generation=0)
        except FailedPrecondition:
            return False
        return True

    def pause(self) -> None:
        """Waits until it is worth trying again."""
        time.sleep(_POLL_SECONDS)

    def renew(self, if_generation: int | None = None) -> None:
        self._client.put(
            np.zeros(1, F32),
            self._name,
            ttl=_LOCK_SECONDS,
            if_generation=if_generation,
            timeout=remaining(self._deadline),
        )

    def release(self) -> None:
        with contextlib.suppress(Error):  # Then it expires.
            self._client.delete(self._name, timeout=1.0)
