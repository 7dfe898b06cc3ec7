"""Tells a caller how far its transfers have come."""

from collections.abc import Callable

Progress = Callable[[int, int], object]


class Meter:
    """Sums the bytes of one call's transfers for its `Progress` callback, if it has one."""

    def __init__(self, progress: Progress | None, total: int) -> None:
        self._progress = progress
        self.watched = progress is not None
        self._total = total
        self._done = 0
        self.add(0)

    def add(self, nbytes: int) -> None:
        self._done += nbytes
        if self._progress is not None:
            self._progress(self._done, self._total)

    def finish(self) -> None:
        if self._done < self._total:
            self.add(self._total - self._done)
