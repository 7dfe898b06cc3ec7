"""Private memory for results.

Filling fresh pages can take longer than the product did, so the memory of a large result that
its user has dropped serves the next one of that size.
"""

import collections
import contextlib
import math
import os
import time
import weakref

import numpy as np

from remul._base.arrays import Array, DType, Shape
from remul.errors import ResourceExhausted

# The C library reuses smaller blocks by itself.
_LEAST_BYTES = 8 << 20
_MOST_BYTES = 1 << 30
_MOST_BLOCKS = 2


class _Loan:
    """The base of a result and of all its views."""

    def __init__(self, block: Array) -> None:
        self.block = block
        self.__array_interface__ = block.__array_interface__


class ResultMemory:
    def __init__(self) -> None:
        self._spare: collections.deque[tuple[float, Array]] = collections.deque(maxlen=_MOST_BLOCKS)

    def empty(self, shape: Shape, dtype: DType) -> Array:
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes > _MOST_BYTES and nbytes > (memory := _host_bytes()):
            raise ResourceExhausted(
                f"the result has {nbytes} bytes, but this machine's memory has {memory}; check "
                "the shapes, or give a memory-mapped array as out"
            )
        if not _LEAST_BYTES <= nbytes <= _MOST_BYTES:
            return np.empty(shape, dtype)
        loan = _Loan(self._take(nbytes))
        weakref.finalize(loan, _give_back, weakref.ref(self), loan.block).atexit = False
        return np.asarray(loan).view(dtype).reshape(shape)

    def trim(self, unused_since: float) -> None:
        with contextlib.suppress(IndexError):
            while self._spare[0][0] < unused_since:
                self._spare.popleft()

    def _take(self, nbytes: int) -> Array:
        with contextlib.suppress(IndexError):
            for _ in range(_MOST_BLOCKS):
                entry = self._spare.popleft()
                if entry[1].size == nbytes:
                    return entry[1]
                self._spare.append(entry)
        return np.empty(nbytes, np.uint8)


def _host_bytes() -> float:
    """Beyond it an allocation may succeed, and filling it then kills the process."""
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _give_back(owner: weakref.ref[ResultMemory], block: Array) -> None:
    if (memory := owner()) is not None:
        memory._spare.append((time.monotonic(), block))
