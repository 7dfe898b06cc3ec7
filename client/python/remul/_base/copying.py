"""Copies between arrays of any layout and type: in parts, and on several threads."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from remul._base.arrays import Array, DType, Shape
from remul._base.cgroup import usable_cores
from remul._base.progress import Meter
from remul._base.threads import Pool

CORES = usable_cores()

# Below this, waking threads costs more than they save.
_PARALLEL_BYTES = 4 << 20
_THREADS = min(CORES, 8)
_LEAST_PART_BYTES = 2 << 20
_MOST_PART_BYTES = 64 << 20

_pool = Pool("remul-copy", _THREADS)


def copy(target: Array, source: Array, meter: Meter | None = None) -> None:
    """Copies between arrays of one shape. `meter` counts the wider type's bytes."""
    size, nbytes = target.size, target.nbytes
    if nbytes < _PARALLEL_BYTES:
        target[...] = source
        if meter is not None:
            meter.add(max(nbytes, source.nbytes))
        return
    target = np.asarray(target)
    parts = max(min(_THREADS, nbytes // _LEAST_PART_BYTES), nbytes // _MOST_PART_BYTES)

    def copy_part(part: int, report: Callable[[int], None]) -> None:
        start, stop = size * part // parts, size * (part + 1) // parts
        for index in _blocks(target.shape, start, stop):
            _assign(target[index], source[index])
        report((stop - start) * max(target.itemsize, source.itemsize))

    _pool.run_all(copy_part, parts, (meter or Meter(None, 0)).add)


def gather(source: Array, start: int, stop: int, dtype: DType) -> memoryview:
    """Returns the bytes of a range of elements, counted in row-major order, as `dtype`."""
    if source.dtype == dtype and source.flags.c_contiguous:
        return source.reshape(-1)[start:stop].view(np.uint8).data
    flat = np.empty(stop - start, dtype)
    for block, part in _pair_blocks(source, start, flat):
        _assign(part, block)
    return flat.view(np.uint8).data


def scatter(target: Array, start: int, flat: Array) -> None:
    """Writes `flat` over the elements of `target` from number `start` on, in row-major order."""
    if target.flags.c_contiguous:
        target = target.reshape(-1)
    for block, part in _pair_blocks(target, start, flat):
        _assign(block, part)


def _assign(target: Array, source: Array) -> None:
    if target.dtype == source.dtype and target.itemsize <= 2:
        # NumPy may hold the GIL while it copies a type that is not its own.
        bits = f"u{target.itemsize}"
        target, source = target.view(bits), source.view(bits)
    target[...] = source


def _pair_blocks(array: Array, start: int, flat: Array) -> Iterator[tuple[Array, Array]]:
    at = 0
    for index in _blocks(array.shape, start, start + flat.size):
        block = array[index]
        yield block, flat[at : at + block.size].reshape(block.shape)
        at += block.size


def _blocks(shape: Shape, start: int, stop: int) -> Iterator[tuple[Any, ...]]:
    """Yields the indices of the few boxes that make up a row-major range of elements."""
    if start == stop:
        return
    if not shape:
        yield (...,)
        return
    row = math.prod(shape[1:])
    (first, head), (last, tail) = divmod(start, row), divmod(stop, row)
    if first == last:
        yield from ((first, *index) for index in _blocks(shape[1:], head, tail))
        return
    if head:
        yield from ((first, *index) for index in _blocks(shape[1:], head, row))
        first += 1
    if first < last:
        yield (slice(first, last),)
    yield from ((last, *index) for index in _blocks(shape[1:], 0, tail))
