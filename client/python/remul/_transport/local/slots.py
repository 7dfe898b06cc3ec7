"""The shared memory that plain arrays pass through. Registering it is slow, so it is reused."""

import collections
import contextlib
import time
from collections.abc import Callable

import numpy as np

from remul._base.arrays import Array, DType, Shape
from remul._base.deadline import Deadline
from remul._base.regions import Region
from remul._base.threads import Limiter
from remul.errors import ResourceExhausted

_LEAST_BYTES = 16 << 10
# Slots up to this size are cut from a region of _SLAB_BYTES; larger ones have their own.
SMALL_BYTES = 512 << 10
_SLAB_BYTES = 2 << 20
_MOST_BYTES = 4 << 30


def slot_size(nbytes: int) -> int:
    """Rounds up to a power of two; large sizes, to an eighth of one."""
    power = max(1 << max(nbytes - 1, 0).bit_length(), _LEAST_BYTES)
    return power if power <= SMALL_BYTES else nbytes + -nbytes % (power // 8)


class Slot:
    """A range of a registered region, which one call at a time has to itself."""

    __slots__ = ("handle", "key", "offset", "region", "size", "used_at")

    def __init__(self, region: Region, handle: str, offset: int, size: int) -> None:
        self.region, self.handle, self.offset, self.size = region, handle, offset, size
        self.key = f"{handle}+{offset}"
        self.used_at = time.monotonic()

    def array(self, shape: Shape, dtype: DType, at: int) -> Array:
        return np.ndarray(shape, dtype, self.region, self.offset + at)


class SlotPool:
    """Lends slots. One that the server may still write is simply not given back.

    A region is released when the last of its slots has been dropped.
    """

    def __init__(self, register: Callable[[Region, Deadline], str], max_pinned_bytes: int) -> None:
        self._register = register
        self._max_pinned_bytes = max_pinned_bytes
        # Calls hold their large slot's size of it, and idle ones get what is left.
        self.budget = Limiter(
            min(_MOST_BYTES, max_pinned_bytes // 2), "other calls held the shared memory"
        )
        # By size, the least recently used first.
        self._idle: dict[int, collections.deque[Slot]] = collections.defaultdict(collections.deque)
        self._closed = False

    def take_idle(self, size: int) -> Slot | None:
        try:
            return self._idle[size].pop()
        except IndexError:
            return None

    def take(self, size: int, deadline: Deadline) -> Slot:
        """Returns a slot of `size`, a value of `slot_size`, or more."""
        small = size <= SMALL_BYTES
        for each in [size] if small else sorted(self._idle):
            if size <= each <= 4 * size and (slot := self.take_idle(each)) is not None:
                return slot
        self._evict()
        region, handle = self.new_region(_SLAB_BYTES if small else size, deadline)
        region.file.close()
        slot, *rest = (Slot(region, handle, at, size) for at in range(0, len(region), size))
        self._idle[size].extendleft(rest)
        return slot

    def give(self, slot: Slot) -> None:
        slot.used_at = time.monotonic()
        if not self._closed and (slot.size <= SMALL_BYTES or slot.size <= self.budget.limit):
            self._idle[slot.size].append(slot)

    def new_region(self, size: int, deadline: Deadline) -> tuple[Region, str]:
        """Makes and registers a region, giving up idle slots if the server has no room for it."""
        if size > self._max_pinned_bytes:
            raise ResourceExhausted(
                f"the call needs {size} bytes of shared memory, but the server's limit on "
                f"pinned memory is {self._max_pinned_bytes}"
            )
        region = Region.create(size)
        try:
            return region, self._register(region, deadline)
        except ResourceExhausted:
            self.trim(time.monotonic())
            return region, self._register(region, deadline)

    def trim(self, unused_since: float) -> None:
        for slots in self._idle.copy().values():
            with contextlib.suppress(IndexError):
                while slots[0].used_at < unused_since:
                    slots.popleft()

    def close(self) -> None:
        self._closed = True
        self._idle.clear()

    def _evict(self) -> None:
        """Drops the oldest large slots that the budget has no room for."""
        large = [slots for size, slots in self._idle.copy().items() if size > SMALL_BYTES]
        idle = [(slot.used_at, slot.size) for slots in large for slot in slots.copy()]
        room = self.budget.limit - self.budget.held
        for _, size in sorted(idle, reverse=True):
            room -= size
            if room < 0:
                with contextlib.suppress(IndexError):
                    self._idle[size].popleft()
