"""Shared memory, and how to tell whether an array lies in it."""

import bisect
import ctypes
import functools
import io
import itertools
import mmap
import os
import re
import sys
import threading
import weakref
from pathlib import Path
from typing import Self

from remul._base import fork
from remul._base.arrays import Array
from remul.errors import ResourceExhausted, Unavailable

if sys.platform == "linux":
    import fcntl

_MAP_FIXED = 0x10
_serials = itertools.count(1)


# The mmap module can neither map at an address nor do without a descriptor of its own.
@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    return libc


def check_supported() -> None:
    """Raises unless this Python can make regions. One built for an old C library cannot."""
    if sys.platform != "linux" or not (
        hasattr(os, "memfd_create") and hasattr(fcntl, "F_ADD_SEALS")
    ):
        raise Unavailable(
            "the local lane needs Linux, and a Python with os.memfd_create and file seals; use "
            "transport='grpc'"
        )


class _File(io.FileIO):
    __del__ = io.FileIO.close


class Region(mmap.mmap):
    """A sealed memfd, mapped over the addresses that this object owns."""

    # Whether it is a private copy, in a forked child.
    inherited = False
    # Whether that child used it earlier, as it can if the fork ran no hooks. Its writes then went
    # to the memory of its parent and its siblings, and theirs to its own.
    used_while_shared = False

    def __new__(cls, size: int) -> Self:
        return super().__new__(cls, -1, size, mmap.MAP_PRIVATE)

    def __init__(self, size: int) -> None:
        self.serial = next(_serials)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self))
        # May be closed once no daemon is left to be given it.
        self.file = _File(os.memfd_create("remul", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING), "r+")
        self.file.truncate(size)
        seals = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
        fcntl.fcntl(self.file, fcntl.F_ADD_SEALS, seals)
        self._map(mmap.MAP_SHARED, self.file.fileno())
        fork.watch(self)

    @classmethod
    def create(cls, size: int) -> Self:
        try:
            return cls(size)
        except OSError as error:
            if error.errno is None:  # A signal handler's.
                raise
            raise ResourceExhausted(
                f"cannot make {size} bytes of shared memory: {error.strerror}"
            ) from None

    def after_fork(self) -> None:
        """Makes the memory private, so that the child never writes the parent's."""
        self.inherited = True
        if self.file.closed:
            self._map(mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        else:
            self.used_while_shared |= not fork.noticed_at_once and self.address in _resident(
                os.getpid()
            )
            self._map(mmap.MAP_PRIVATE, self.file.fileno())
            self.file.close()
        fork.unwatch(self)

    def _map(self, flags: int, fd: int) -> None:
        access = mmap.PROT_READ | mmap.PROT_WRITE
        if _libc().mmap(self.address, len(self), access, flags | _MAP_FIXED, fd, 0) != self.address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@functools.lru_cache(maxsize=1)
def _resident(pid: int) -> set[int]:
    """Returns where the regions begin that have pages in this process. A child starts with none."""
    try:
        maps = Path("/proc/self/smaps").read_text(errors="replace")
    except OSError:
        return set()
    found = re.findall(r"(?m)^(\w+)-.*/memfd:remul.*\n(?:.*\n)*?Rss: +(\d+)", maps)
    return {int(start, 16) for start, kilobytes in found if int(kilobytes)}


class _SharedArrays:
    """The regions behind users' arrays."""

    def __init__(self) -> None:
        self.adding = threading.RLock()
        # In order. Those of dead regions stay until another region covers them.
        self._addresses: list[int] = []
        self._regions: dict[int, weakref.ref[Region]] = {}
        fork.watch(self)

    def after_fork(self) -> None:
        self.adding = threading.RLock()

    def add(self, region: Region) -> None:
        addresses, start = self._addresses, region.address
        with self.adding:
            first, last = (bisect.bisect_left(addresses, start + at) for at in (0, len(region)))
            for covered in addresses[first:last]:
                self._regions.pop(covered, None)
            self._regions[start] = weakref.ref(region)
            addresses[first:last] = [start]

    def locate(self, array: Array) -> tuple[Region, int] | None:
        """Returns the region that holds the first element of `array`, and at which byte."""
        if not self._addresses:
            return None
        # Asking for the address is slow, and a whole array leads to its region without that.
        memory = getattr(array.base, "base", None)
        whole = memory.obj if type(memory) is memoryview else None
        if type(whole) is Region and array.nbytes == len(whole) and array.flags.c_contiguous:
            return whole, 0
        address = array.ctypes.data
        try:  # Another thread may be adding one, and then this may miss.
            start = self._addresses[bisect.bisect_right(self._addresses, address) - 1]
            region = self._regions[start]()
        except LookupError:
            return None
        return (region, address - start) if region and 0 <= address - start < len(region) else None


shared_arrays = _SharedArrays()
