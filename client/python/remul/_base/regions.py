"""Shared memory, and how to tell whether an array lies in it."""

import bisect
import ctypes
import functools
import itertools
import mmap
import os
import sys
import threading
import weakref

from remul._base import fork as _fork
from remul._base.arrays import Array
from remul.errors import ResourceExhausted, Unavailable

_MAP_FIXED = 0x10
_MAP_FAILED = ctypes.c_void_p(-1).value
_serials = itertools.count(1)


# The mmap module can neither map at an address nor do without a descriptor of its own.
@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc


def _map(fd: int, size: int, flags: int, address: int | None = None) -> int:
    mapped: int = _libc().mmap(address, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, fd, 0)
    if mapped == _MAP_FAILED:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return mapped


def check_supported() -> None:
    """Raises unless this Python can make regions. One built for an old C library cannot."""
    if sys.platform != "linux":
        raise Unavailable("the local lane needs Linux; use transport='grpc'")
    import fcntl

    if not hasattr(os, "memfd_create") or not hasattr(fcntl, "F_ADD_SEALS"):
        raise Unavailable(
            "the local lane needs a Python with os.memfd_create and file seals; use "
            "transport='grpc'"
        )


class Region:
    """A sealed memfd, mapped. `np.asarray(region)` gives its bytes and keeps it alive."""

    def __init__(self, size: int) -> None:
        import fcntl  # Windows has none.

        self.size = size
        self.serial = next(_serials)
        try:
            self.fd = os.memfd_create("remul", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
            self.close_fd = weakref.finalize(self, os.close, self.fd)
            self.close_fd.atexit = False
            os.ftruncate(self.fd, size)
            seals = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
            fcntl.fcntl(self.fd, fcntl.F_ADD_SEALS, seals)
            self.address = _map(self.fd, size, mmap.MAP_SHARED)
        except OSError as error:
            raise ResourceExhausted(
                f"cannot make {size} bytes of shared memory: {error.strerror}"
            ) from None
        weakref.finalize(self, _libc().munmap, self.address, size).atexit = False
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (self.address, False),
        }


# The regions behind users' arrays, in order of address. Replaced whole, so read without the lock.
_published: tuple[list[int], list[weakref.ref[Region]]] = ([], [])
_publishing = threading.Lock()


def _live_regions() -> list[Region]:
    return [region for ref in _published[1] if (region := ref()) is not None]


def publish(region: Region) -> None:
    """Lets `locate` find `region` for as long as it lives."""
    global _published
    with _publishing:
        regions = sorted([*_live_regions(), region], key=lambda each: each.address)
        _published = [each.address for each in regions], [weakref.ref(each) for each in regions]


def locate(array: Array) -> tuple[Region, int] | None:
    """Returns the published region that holds the first element of `array`, and at which byte."""
    addresses, regions = _published
    if not addresses:
        return None
    address = array.ctypes.data
    at = bisect.bisect_right(addresses, address)
    region = regions[at - 1]() if at else None
    if region is None or address >= region.address + region.size:
        return None
    return region, address - region.address


@_fork.in_child
def _unshare() -> None:
    """Turns inherited arrays into plain ones, so that the child never writes the parent's."""
    global _published, _publishing
    regions = _live_regions()
    _published, _publishing = ([], []), threading.Lock()
    for region in regions:
        _map(region.fd, region.size, mmap.MAP_PRIVATE | _MAP_FIXED, region.address)
        region.close_fd()
