"""Runs blocking work on threads, for callers that want a future."""

import concurrent.futures
import functools
import operator
import os
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from remul._base import fork
from remul._base.deadline import Deadline, after, passed
from remul._base.threads import TICK_SECONDS, Loop, Pool, Wakeup, sleep
from remul.errors import DeadlineExceeded, Error, FailedPrecondition

_WORKERS = 64


class _Condition(threading.Condition):
    """Enters and leaves by the lock's own methods, between which no interrupt can come."""

    __enter__ = property(operator.attrgetter("_lock.__enter__"))
    __exit__ = property(operator.attrgetter("_lock.__exit__"))


class Future(concurrent.futures.Future[Any]):
    """Takes any timeout, and waits as the rest of the client does, so interrupts do no harm."""

    _wakeup: "Wakeup | None" = None

    def __init__(self) -> None:
        super().__init__()
        self._condition.__class__ = _Condition
        self._pid = os.getpid()

    def result(self, timeout: float | None = None) -> Any:
        try:
            self._wait(timeout)
            return super().result()
        finally:
            del self  # Else its exception's traceback would hold it.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return super().exception()

    def _wait(self, timeout: float | None) -> None:
        if self.done():
            return
        if (wakeup := self._wakeup) is None:
            fresh = wakeup = self._wakeup = queue.SimpleQueue()
            self.add_done_callback(lambda _: fresh.put(None))
        deadline = None if timeout is None else after(max(timeout, 0))
        while not self.done():
            if passed(deadline):
                raise TimeoutError
            sleep(wakeup, deadline, self._pid)
        wakeup.put(None)  # For the next thread that waits.


class Executor:
    def __init__(self) -> None:
        self._pool = Pool("remul-call", _WORKERS)
        self._closed = False
        self.after_fork()
        fork.watch(self)

    def after_fork(self) -> None:
        # Whoever takes a future out of this settles it.
        self._queued: dict[Future, tuple[Callable[[], object], Deadline]] = {}
        self._running: set[Future] = set()
        self._timer = Loop("remul-timer", self._expire)

    @property
    def idle(self) -> bool:
        return not (self._queued or self._running)

    def submit(self, future: Future, work: Callable[[], object], deadline: Deadline) -> None:
        """Settles `future` by `work`, unless it is cancelled or its deadline passes first."""
        try:
            self._queued[future] = work, deadline
            if deadline is not None:
                self._timer.wake()
            self._pool.run(functools.partial(self._settle, future))
        except Error as error:
            self._settle(future, error)
        except BaseException:
            self._queued.pop(future, None)
            raise
        if self._closed:
            self._settle(future, FailedPrecondition("the client is closed"))

    def close(self) -> None:
        """Lets the threads end after the work so far. Safe in a finalizer."""
        self._closed = True
        self._pool.close()
        self._timer.stop()

    def _settle(self, future: Future, failure: Error | None = None) -> None:
        if (entry := self._queued.pop(future, None)) is None:
            return
        self._running.add(future)
        try:
            if future.running() or future.set_running_or_notify_cancel():
                if failure is not None:
                    raise failure
                result = entry[0]()
                del entry  # The caller may count on its arrays being free once it has the result.
                future.set_result(result)
        except BaseException as error:
            if not future.done():
                future.set_exception(error)
        finally:
            self._running.discard(future)
            del future

    def _expire(self) -> float | None:
        time.sleep(TICK_SECONDS)  # However often it is woken.
        timed = [each for each in self._queued.copy().items() if each[1][1] is not None]
        for future, (_, deadline) in timed:
            if passed(deadline):
                self._settle(future, DeadlineExceeded("the timeout passed behind other calls"))
        return 0 if timed else None
