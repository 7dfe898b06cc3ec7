"""The shared memory that plain arrays pass through. Registering it is slow, so it is reused."""

import collections
import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from remul._base.arrays import Array
from remul._base.deadline import Deadline, remaining
from remul._base.regions import Region
from remul.errors import DeadlineExceeded, ResourceExhausted

_LEAST_BYTES = 16 << 10
# Slots up to this size are cut from a region of _SLAB_BYTES; larger ones have their own.
SMALL_BYTES = 512 << 10
_SLAB_BYTES = 2 << 20
_MOST_BYTES = 4 << 30


def slot_size(nbytes: int) -> int:
    """Rounds up to a power of two; large sizes, to an eighth of one."""
    power = max(1 << max(nbytes - 1, 0).bit_length(), _LEAST_BYTES)
    if power <= SMALL_BYTES:
        return power
    return nbytes + -nbytes % (power // 8)


class Slot:
    """A range of a registered region, which one call at a time has to itself."""

    __slots__ = ("bindings", "handle", "memory", "offset", "size", "used_at")

    def __init__(self, handle: str, region: Region, offset: int, size: int) -> None:
        self.handle = handle
        self.offset = offset
        self.size = size
        self.memory: Array = np.asarray(region)[offset : offset + size]
        # The lane's cache of calls prepared for this slot, which must not outlive it.
        self.bindings: dict[Any, Any] = {}
        self.used_at = time.monotonic()


class SlotPool:
    """Lends slots. A region is released when the last of its slots has been dropped.

    Large slots, lent or idle, stay within a limit, but for a single call that needs more.
    """

    def __init__(self, register: Callable[[Region, Deadline], str], max_pinned_bytes: int) -> None:
        self._register = register
        self._max_pinned_bytes = max_pinned_bytes
        self._limit = min(_MOST_BYTES, max_pinned_bytes // 2)
        self._closed = False
        # Deques are thread-safe, which keeps locks off the path of small calls.
        self._small: dict[int, collections.deque[Slot]] = collections.defaultdict(collections.deque)
        self._changed = threading.Condition()  # Guards the next two.
        self._idle: list[Slot] = []  # The least recently used comes first.
        self._lent_bytes = 0

    def take_ready(self, size: int) -> Slot | None:
        """Returns a small slot of `size`, a value of `slot_size`, if one is at hand."""
        try:
            return self._small[size].pop() if size <= SMALL_BYTES else None
        except IndexError:
            return None

    def take(self, size: int, deadline: Deadline) -> Slot:
        """Returns a slot of `size` or more. It must come back to `give` or `retire`."""
        if size <= SMALL_BYTES:
            slot = self.take_ready(size)
            if slot is None:
                slot, *rest = self._cut(_SLAB_BYTES, size, deadline)
                self._small[size].extendleft(rest)
            return slot
        with self._changed:
            if not self._changed.wait_for(
                lambda: not self._lent_bytes or self._lent_bytes + size <= self._limit,
                remaining(deadline),
            ):
                raise DeadlineExceeded(
                    "the timeout passed while other calls held the shared memory"
                )
            fitting = [each for each in self._idle if size <= each.size <= 4 * size]
            if fitting:
                slot = min(reversed(fitting), key=lambda each: each.size)
                self._idle.remove(slot)
                self._lent_bytes += slot.size
                return slot
            self._lent_bytes += size
            self._evict()
        try:
            return self._cut(size, size, deadline)[0]
        except BaseException:
            self._end_loan(size)
            raise

    def give(self, slot: Slot) -> None:
        """Takes back a slot that the server no longer touches."""
        slot.used_at = time.monotonic()
        if slot.size > SMALL_BYTES:
            self._end_loan(slot.size, slot)
        elif not self._closed:
            self._small[slot.size].append(slot)

    def retire(self, slot: Slot) -> None:
        """Writes off a slot that the server may still write."""
        if slot.size > SMALL_BYTES:
            self._end_loan(slot.size)

    def new_region(self, size: int, deadline: Deadline) -> tuple[Region, str]:
        """Makes and registers a region, giving up idle slots if the server has no room for it."""
        if size > self._max_pinned_bytes:
            raise ResourceExhausted(
                f"the call needs {size} bytes of shared memory, but the server's limit on "
                f"pinned memory is {self._max_pinned_bytes}"
            )
        region = Region(size)
        try:
            return region, self._register(region, deadline)
        except ResourceExhausted:
            self.trim(time.monotonic())
            return region, self._register(region, deadline)

    def trim(self, unused_since: float) -> None:
        with self._changed:
            self._idle = [slot for slot in self._idle if slot.used_at >= unused_since]
        for slots in list(self._small.values()):
            with contextlib.suppress(IndexError):
                while slots[0].used_at < unused_since:
                    slots.popleft()

    def close(self) -> None:
        """Drops the idle slots, and the others as they come back. Takes no lock."""
        self._closed = True
        self._small.clear()
        self._idle = []

    def _cut(self, region_size: int, size: int, deadline: Deadline) -> list[Slot]:
        region, handle = self.new_region(region_size, deadline)
        region.close_fd()
        return [Slot(handle, region, offset, size) for offset in range(0, region_size, size)]

    def _end_loan(self, size: int, reusable: Slot | None = None) -> None:
        with self._changed:
            self._lent_bytes -= size
            if reusable is not None and not self._closed:
                self._idle.append(reusable)
                self._evict()
            self._changed.notify_all()

    def _evict(self) -> None:
        idle = self._idle
        while idle and self._lent_bytes + sum(slot.size for slot in idle) > self._limit:
            del idle[0]
