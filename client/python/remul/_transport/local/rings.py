"""The two rings of docs/protocol.md, through which small packets pass with no system call.

Python has no atomics. But on x86-64 an aligned word is read and written whole and in order, and
taking a lock is the fence between a store and a later load.
"""

import _thread
import platform
import sys
from collections.abc import Callable

from remul._base.regions import Region

# A LocalRequest or LocalResponse with `nudge` alone.
NUDGE = b"\x7a\x00"

_SLOTS = 256
_MOST_BYTES = 508
# Places count 4-byte words. A ring begins with its `awake`, which has a block to itself.
_BLOCK = 128
_REQUESTS, _RESPONSES = 0, (1 + _SLOTS) * _BLOCK
# Some ten microseconds of looking.
_LOOKS = (None,) * 400


def supported() -> bool:
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    return has_gil and platform.machine() == "x86_64"


def _fence() -> None:
    _thread.RLock().acquire()


class Rings:
    def __init__(self) -> None:
        self.region = Region.create(2 * 4 * _RESPONSES)
        self._words = memoryview(self.region).cast("I")
        # How many packets have gone each way.
        self._put = self.taken = 0
        self._nudging = 0
        self._putting = _thread.allocate_lock()

    def put(self, packet: bytes, sent: list[int], write: Callable[[bytes], None]) -> None:
        """Adds to `sent` unless the packet must go by the socket, to which `write` sends."""
        words, size = self._words, len(packet)
        # An interrupt just after this leaves it held, and all later packets to the socket.
        if size > _MOST_BYTES or not self._putting.acquire(False):
            return
        try:
            at = _REQUESTS + (1 + self._put % _SLOTS) * _BLOCK
            if words[at]:
                return
            self.region[4 * at + 4 : 4 * at + 4 + size] = packet
            words[at], self._put, sent[:] = size, self._put + 1, [size]
        finally:
            self._putting.release()
        _fence()
        # Whoever is about to nudge may be held up, as by the signal handler that this runs in.
        if not words[_REQUESTS] or self._nudging:
            self._nudging += 1
            try:
                words[_REQUESTS] = 1
                write(NUDGE)
            finally:
                self._nudging -= 1

    def peek(self, number: int) -> bytes:
        """Returns that response, or nothing if it has not come or another reader has freed it."""
        at = _RESPONSES + (1 + number % _SLOTS) * _BLOCK
        size = self._words[at]
        packet = size and self.region[4 * at + 4 : 4 * at + 4 + size]
        return packet if packet and self.taken == number else b""

    def free(self, number: int) -> None:
        words, at = self._words, _RESPONSES + (1 + number % _SLOTS) * _BLOCK
        # One line without a call, so that no thread, signal handler or debugger comes between.
        if self.taken == number: words[at], self.taken = 0, number + 1  # noqa: E701  # fmt: skip

    def spin(self) -> bool:
        """Looks for a response for a moment, and has the server send no nudges."""
        words, at = self._words, _RESPONSES + (1 + self.taken % _SLOTS) * _BLOCK
        if not words[_RESPONSES]:
            words[_RESPONSES] = 1
        for _ in _LOOKS:  # noqa: SIM110 (a generator is half as quick)
            if words[at]:
                return True
        return False

    def ask_for_nudge(self) -> bool:
        """Returns True if there is a response already, and the reader must not sleep."""
        self._words[_RESPONSES] = 0
        _fence()
        return bool(self._words[_RESPONSES + (1 + self.taken % _SLOTS) * _BLOCK])

    def untaken(self) -> list[bytes]:
        """Returns the requests that are still there. A server that has hung up never ran them."""
        places = range(_REQUESTS + _BLOCK, _RESPONSES, _BLOCK)
        sizes = ((4 * at + 4, self._words[at]) for at in places)
        return [self.region[start : start + size] for start, size in sizes if size]
