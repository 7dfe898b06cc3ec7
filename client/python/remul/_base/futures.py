"""Runs blocking work on threads, for callers that want a future."""

import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from remul._base.threads import Pool

_WORKERS = 64


class Executor:
    def __init__(self) -> None:
        self._pool = Pool("remul-call", _WORKERS)
        self.close = self._pool.close

    def submit(self, future: Future[Any], work: Callable[[], object]) -> None:
        """Settles `future` by `work`, unless it is cancelled first."""
        self._pool.run(functools.partial(_settle, future, work))


def _settle(future: Future[Any], work: Callable[[], object]) -> None:
    if future.running() or future.set_running_or_notify_cancel():
        try:
            result = work()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)
