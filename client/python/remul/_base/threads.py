"""Threads and waits that stay sound wherever a signal handler runs or raises.

`threading.Condition`, and all that is built on it, can be left locked by a KeyboardInterrupt. So
callers' threads use only steps that are atomic, such as `dict.pop` and `SimpleQueue.put`, and no
wait outlasts a tick, which is then all that a lost wake-up costs.
"""

import _thread
import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from remul._base import fork
from remul._base.deadline import Deadline, after, passed, remaining, sooner
from remul.errors import DeadlineExceeded, FailedPrecondition

_T = TypeVar("_T")
Wakeup: TypeAlias = "queue.SimpleQueue[Any]"

TICK_SECONDS = 0.05
_DONE = object()
_STARTING_SECONDS = 5.0

# The threads from `spawn` that have not run yet, and the process of each.
_starting: dict[threading.Thread, int] = {}


def spawn(name: str, work: Callable[..., object], *arguments: Any) -> None:
    """Starts a daemon thread, from a bare one since `Thread.start` waits on a Condition."""
    thread = threading.Thread(None, work, name, arguments, daemon=True)
    try:
        _starting[thread] = os.getpid()
        _thread.start_new_thread(_start, (thread,))
    except RuntimeError as error:  # There are too many, or the interpreter is shutting down.
        _starting.pop(thread, None)
        if "new thread" not in str(error):
            raise
        raise FailedPrecondition(f"the client needs a thread, but Python {error}") from None


def _start(thread: threading.Thread) -> None:
    try:
        thread.start()
    finally:
        _starting.pop(thread, None)


def wait_for_spawned() -> None:
    """Due before the interpreter ends. Some versions crash if a thread first runs after that."""
    wait_until(lambda: os.getpid() not in _starting.copy().values(), after(_STARTING_SECONDS))


def is_main() -> bool:
    """Whether signal handlers run on this thread."""
    return threading.get_ident() == threading.main_thread().ident


def sleep(wakeup: Wakeup, deadline: Deadline, pid: int) -> Any:
    """Returns the next item, or None after a tick or at the deadline.

    `pid` is the process in which the wait began. Its threads are not there in a child.
    """
    if os.getpid() != pid:
        raise fork.interrupted()
    try:
        return wakeup.get(timeout=remaining(sooner(deadline, TICK_SECONDS)))
    except queue.Empty:
        return None


def wait_until(condition: Callable[[], object], deadline: Deadline) -> bool:
    """Polls for something rare. Returns False if the deadline came first."""
    start, pid = time.monotonic(), os.getpid()
    while not condition():
        if os.getpid() != pid:
            raise fork.interrupted()
        if passed(deadline):
            return False
        time.sleep(min(2e-4 + (time.monotonic() - start) / 8, TICK_SECONDS))
    return True


class Loop:
    """A thread that repeats a step: when it is woken, and after the pause that the step returns."""

    def __init__(self, name: str, step: Callable[[], float | None]) -> None:
        self._name = name
        self._step = step
        self._spawned = self._stopped = False
        self._running = threading.Lock()
        # Putting anything wakes the thread once it has started, and is safe in a finalizer.
        self.wakeup: Wakeup = queue.SimpleQueue()

    def wake(self) -> None:
        self.wakeup.put(None)
        self.start()

    def start(self) -> None:
        if not self._spawned:
            self.wakeup.put(None)
            spawn(self._name, self._run)
            self._spawned = True

    def stop(self) -> None:
        """Ends the thread after one more step."""
        self._stopped = True
        self.wakeup.put(None)

    def _run(self) -> None:
        pause, last = None, not self._running.acquire(blocking=False)
        while not last:
            with contextlib.suppress(queue.Empty):
                self.wakeup.get(timeout=pause)
                while True:
                    self.wakeup.get_nowait()
            last = self._stopped
            pause = self._step()


class Limiter:
    """A weighted semaphore. A thread never waits for itself, nor alone, whatever its weight."""

    def __init__(self, limit: int, waiting_for: str) -> None:
        self.limit = limit
        self._waiting_for = waiting_for
        self._pid = os.getpid()
        self._weights: dict[int, int] = {}
        self._wakeup: Wakeup = queue.SimpleQueue()

    @property
    def held(self) -> int:
        return sum(self._weights.copy().values())

    def run(self, weight: int, deadline: Deadline, work: Callable[..., _T], *arguments: Any) -> _T:
        thread, weights = threading.get_ident(), self._weights
        try:
            while True:
                weights[thread] = weight
                if self.held <= max(self.limit, weight):
                    return work(*arguments)
                weights.pop(thread, None)
                if passed(deadline):
                    raise DeadlineExceeded(f"the timeout passed while {self._waiting_for}")
                sleep(self._wakeup, deadline, self._pid)
        finally:
            weights.pop(thread, None)
            if self._wakeup.empty():
                self._wakeup.put(None)


class Pool:
    """Daemon threads, started as they are needed."""

    def __init__(self, name: str, size: int) -> None:
        self._name = name
        self._size = size
        self.after_fork()
        fork.watch(self)

    def after_fork(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._places = [None] * self._size
        self._idle: list[None] = []

    def run(self, task: Callable[[], object]) -> None:
        try:
            self._idle.pop()
        except IndexError:
            if self._places:
                spawn(self._name, self._serve)
        self._tasks.put(task)

    def close(self) -> None:
        """Ends the threads after the tasks so far. Safe in a finalizer."""
        self._tasks.put(None)

    def run_all(
        self,
        work: Callable[[int, Callable[[int], None]], None],
        count: int,
        progress: Callable[[int], object] | None,
        cancel: Callable[[], object] | None = None,
    ) -> None:
        """Runs `work(index, report)` for each index. What it reports goes to `progress`, here.

        The first failure stops the rest by `cancel`, and is raised once none is running.
        """
        events: Wakeup = queue.SimpleQueue()
        pid = os.getpid()
        waiting, running = [(work, index) for index in reversed(range(count))], set()

        def task() -> None:
            running.add(thread := threading.get_ident())
            try:
                _run_next(waiting, _ignore if progress is None else events.put)
                events.put(_DONE)
            except BaseException as error:
                events.put(error)
            running.remove(thread)

        try:
            for _ in range(count):
                self.run(task)
            while count:
                event = sleep(events, None, pid)
                if isinstance(event, BaseException):
                    raise event
                if event is _DONE:
                    count -= 1
                elif event is not None and progress is not None:
                    progress(event)
        except BaseException:
            waiting.clear()
            if os.getpid() == pid:
                if cancel is not None:
                    spawn(self._name, cancel)
                wait_until(lambda: not running, None)
            event = None  # Else the traceback would hold itself, and the arrays.
            raise

    def share(
        self,
        work: Callable[[_T], int],
        items: list[_T],
        helpers: int,
        progress: Callable[[int], object] | None,
        afterwards: Callable[[], object],
    ) -> None:
        """Takes `items` from their end for `work`, whose results go to `progress`, here.

        This thread works too, so a helper that is slow to wake costs nothing. The first failure
        stops the rest, and is raised once none is running. Each helper ends with `afterwards`,
        which is not waited for.
        """
        events: Wakeup = queue.SimpleQueue()
        pid, left, running = os.getpid(), len(items), set()

        def task() -> None:
            running.add(thread := threading.get_ident())
            try:
                while (done := _work_on_next(work, items)) is not None:
                    events.put(done)
            except BaseException as error:
                events.put(error)
            running.remove(thread)
            afterwards()

        try:
            for _ in range(helpers):
                self.run(task)
            while left:
                event = _work_on_next(work, items) if events.empty() else None
                if event is None:
                    event = sleep(events, None, pid)
                if isinstance(event, BaseException):
                    raise event
                if event is not None:
                    left -= 1
                    if progress is not None:
                        progress(event)
        except BaseException:
            items.clear()
            if os.getpid() == pid:
                wait_until(lambda: not running, None)
            event = None  # Else the traceback would hold itself, and the arrays.
            raise

    def _serve(self) -> None:
        try:
            self._places.pop()
        except IndexError:
            return
        while (task := self._tasks.get()) is not None:
            task()
            del task
            if len(self._idle) < self._size:
                self._idle.append(None)
        self._tasks.put(None)


def _ignore(_: int) -> None:
    pass


def _work_on_next(work: Callable[[_T], int], items: list[_T]) -> int | None:
    """Holds the item only while it works on it. Returns None if there is none."""
    try:
        item = items.pop()
    except IndexError:
        return None
    return work(item)


def _run_next(waiting: list[Any], report: Callable[[int], None]) -> None:
    """Holds the work only while it runs, so that its arrays are free when the caller goes on."""
    work, index = waiting.pop()
    work(index, report)
